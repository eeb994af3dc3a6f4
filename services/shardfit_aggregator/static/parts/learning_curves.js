// A metric over a job's iterations: a curve for each fold, marked at the best iteration and where workers changed.

import { Chart, GREY, axis, colour, line } from "../lib/chart.js";
import { Fields, Select } from "../lib/controls.js";
import { html, useState } from "../lib/view.js";
import { namesIn } from "./metrics.js";

const MARKS = { worker_lost: ["worker left", colour(3)], worker_joined: ["worker joined", colour(2)] };
const ROLES = { train: "training", validation: "validation" };

export const iterationsIn = (events) => events.filter((event) => event.kind === "iteration");

// Returns the points of each fold that has the metric, by its number. The model of all rows has the number 0.
export function tracePoints(events, role, metric) {
  const byFold = new Map();
  for (const { fold, iteration, metrics } of iterationsIn(events).filter((event) => metric in event.metrics[role])) {
    if (!byFold.has(fold ?? 0)) byFold.set(fold ?? 0, []);
    byFold.get(fold ?? 0).push({ x: iteration, y: metrics[role][metric] });
  }
  return byFold;
}

// Shows a choice among the metrics that these events have, and `children(metric)`.
export function MetricChoice({ events, preferred, children }) {
  const [chosen, choose] = useState(preferred);
  const names = namesIn(...iterationsIn(events).flatMap(({ metrics }) => [metrics.train, metrics.validation]));
  if (!names.length) return html`<p class="faint">No iteration has reported yet.</p>`;
  const metric = names.includes(chosen) ? chosen : names[0];
  return html`<${Fields}><${Select} label="Curves of" choices=${names} value=${metric} onChange=${choose} /><//>${children(metric)}`;
}

export function LearningCurves({ job, events }) {
  const step = job.request.search || job.request.learner === "auto" ? "trial" : "iteration";
  function draw(metric) {
    const curves = Object.entries(ROLES).flatMap(([role, title], at) =>
      [...tracePoints(events, role, metric)].map(([fold, data]) =>
        fold ? line(`${title} of each fold`, data, `${colour(at)}80`, { borderWidth: 1 }) : line(title, data, colour(at))));
    const scales = { x: axis(step, { min: 0, ticks: { precision: 0 } }), y: axis(metric), marks: { display: false, axis: "y", min: 0, max: 1 } };
    return html`<${Chart} title="${metric} by ${step}" datasets=${[...curves, ...listMarks(job, events)]} scales=${scales} height=${300} />`;
  }
  return html`<${MetricChoice} events=${events} preferred=${job.request.params.eval_metric}>${draw}<//>`;
}

function listMarks(job, events) {
  const mark = (x, label, tint) => line(label, [{ x, y: 0 }, { x, y: 1 }], tint, { yAxisID: "marks", borderDash: [3, 3], borderWidth: 1.5 });
  const marks = [];
  let iteration = 0;
  for (const event of events) {
    if (event.kind === "iteration") iteration = event.iteration;
    else if (event.kind in MARKS && iteration) marks.push(mark(iteration, ...MARKS[event.kind]));
  }
  if (job.best_iteration) marks.push(mark(job.best_iteration, `the model keeps ${job.best_iteration} iterations`, GREY));
  return marks;
}
