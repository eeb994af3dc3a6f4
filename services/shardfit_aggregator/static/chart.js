// A metric's curves over a job's iterations, marked where a worker left or joined.

import { figure, h } from "./dom.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [960, 300, 64, 20, 44, 28];
const ROLES = ["train", "validation"];
const MARKS = { worker_lost: "left", worker_joined: "joined" };

export function metricsIn(events) {
  const names = events.flatMap((event) => ROLES.flatMap((role) => Object.keys(event.metrics?.[role] ?? {})));
  return [...new Set(names)].filter((name) => !/^(true|false|confusion)_/.test(name));
}

export function chart(events, metric) {
  const [curves, marks] = [{ train: [], validation: [] }, []];
  let [steps, lowest, highest] = [0, Infinity, -Infinity];
  for (const event of events) {
    if (event.kind in MARKS && steps) marks.push([steps, event]);
    if (event.kind !== "iteration") continue;
    steps += 1;
    for (const role of ROLES.filter((one) => metric in event.metrics[one])) {
      const value = event.metrics[role][metric];
      curves[role].push([steps, value]);
      [lowest, highest] = [Math.min(lowest, value), Math.max(highest, value)];
    }
  }
  if (lowest > highest) return h("p", { class: "faint" }, "No iteration has reported yet.");

  const x = (step) => LEFT + ((WIDTH - LEFT - RIGHT) * step) / steps;
  const y = (value) => HEIGHT - BOTTOM - ((HEIGHT - TOP - BOTTOM) * (value - lowest)) / (highest - lowest || 1);
  const text = (at, height, anchor, words) => h("svg:text", { x: at, y: height, "text-anchor": anchor }, words);
  const quarters = [0, 0.25, 0.5, 0.75, 1];
  const grid = [...new Set(quarters.map((share) => lowest + share * (highest - lowest)))].map((value) => [
    h("svg:line", { class: "grid", x1: LEFT, x2: WIDTH - RIGHT, y1: y(value), y2: y(value) }),
    text(LEFT - 8, y(value) + 4, "end", figure(value)),
  ]);
  const ticks = [...new Set(quarters.map((share) => Math.round(share * steps)))].map((step) => text(x(step), HEIGHT - 8, "middle", step));
  const lines = ROLES.filter((role) => curves[role].length).map((role, at) => [
    h("svg:path", { class: role, d: `M${curves[role].map(([step, value]) => `${x(step).toFixed(1)},${y(value).toFixed(1)}`).join(" ")}h0` }),
    h("svg:line", { class: role, x1: LEFT + 220 * at, x2: LEFT + 220 * at + 28, y1: 10, y2: 10 }),
    text(LEFT + 220 * at + 36, 14, "start", `${role} ${figure(curves[role].at(-1)[1])}`),
  ]);
  const changes = marks.map(([step, { kind, message }]) => [
    h("svg:line", { class: kind, x1: x(step), x2: x(step), y1: TOP - 16, y2: HEIGHT - BOTTOM }, h("svg:title", {}, message)),
    text(x(step) + 4, TOP + (kind === "worker_lost" ? -6 : 14), "start", `worker ${MARKS[kind]}`),
  ]);
  const about = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `${metric} by iteration` };
  return h("svg:svg", about, grid, ticks, changes, lines);
}
