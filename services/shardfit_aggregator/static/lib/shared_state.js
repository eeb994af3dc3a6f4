// Values that outlive the page that set them, so that Back finds a form as it was left.

import { useLayoutEffect, useState } from "./view.js";

const values = new Map();
const listeners = new Set();

export const getShared = (key) => values.get(key);

export function setShared(key, value) {
  values.set(key, value);
  for (const listener of listeners) listener(key);
}

export function useShared(key, initial) {
  const [, redraw] = useState();
  useLayoutEffect(() => {
    const listener = (changed) => changed === key && redraw({});
    listeners.add(listener);
    return () => listeners.delete(listener);
  }, [key]);
  return [values.get(key) ?? initial, (value) => setShared(key, value)];
}

// Returns a form's values, a function that changes some, and one that gives the props of the control for one.
export function useForm(key, initial = {}) {
  const [changes] = useShared(key, {});
  const form = { ...initial, ...changes };
  const change = (some) => setShared(key, { ...getShared(key), ...some });
  const bind = (name) => ({ value: form[name] ?? "", onChange: (value) => change({ [name]: value }) });
  return [form, change, bind];
}
