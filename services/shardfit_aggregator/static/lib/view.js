// Preact, with templates in place of a build step. Whatever is put into a template becomes text, and never markup.

import htm from "../vendor/htm.js";
import { h } from "../vendor/preact.js";

export { render } from "../vendor/preact.js";
export { useEffect, useId, useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
export const html = htm.bind(h);
