// Pictures of what a model makes of its features: importances, weights, SHAP values and partial dependence.

import { BarChart, Chart, GREY, axis, bars, colour, line, points, shorten } from "../lib/chart.js";
import { html } from "../lib/view.js";

const SHOWN_FEATURES = 20;
const GOLDEN_RATIO = 0.618; // its multiples spread points evenly, and the same way each time

export function Importances({ model: { importances, weights, task } }) {
  if (Object.keys(weights).length) {
    const top = largest(weights, (own) => Math.max(...own.map(Math.abs)));
    const labels = task.classes.length > 2 ? task.classes : [task.classes[1] ?? task.label.name];
    const series = labels.map((label, at) => [label, top.map(([, own]) => own[at])]);
    const unit = labels.length > 1 ? "weight on each class's margin" : `weight towards ${labels[0]}`;
    return html`<${BarChart} title="Largest weights" unit=${unit} names=${top.map(([name]) => name)} series=${series} />`;
  }
  const top = largest(importances, Number);
  if (!top.length) return html`<p class="faint">This model has no importances.</p>`;
  const series = [["", top.map(([, share]) => 100 * share)]];
  return html`<${BarChart} title="Importance" unit="share of gain, %" names=${top.map(([name]) => name)} series=${series} />`;
}

export function RowContributions({ of: { features, of_class: name } }) {
  const top = largest(features, Math.abs).filter(([, value]) => value);
  const unit = name == null ? "added to the margin" : `added to the margin of ${name}`;
  return html`<${BarChart} title="Why this row got its answer" unit=${unit} names=${top.map(([one]) => one)} series=${[["", top.map(([, value]) => value)]]} />`;
}

const largest = (byName, size) => Object.entries(byName).sort((one, other) => size(other[1]) - size(one[1])).slice(0, SHOWN_FEATURES);

export function Effects({ effects }) {
  const tint = (rank) => (rank == null ? `${GREY}b0` : `rgb(${47 + 177 * rank} 124 ${225 - 205 * rank} / 70%)`);
  const datasets = effects.map(({ contributions, ranks }, at) =>
    points("", contributions.map((x, row) => ({ x, y: at + 0.6 * (((row * GOLDEN_RATIO) % 1) - 0.5) })), ranks.map(tint)));
  const y = {
    type: "linear", reverse: true, min: -0.5, max: effects.length - 0.5,
    afterBuildTicks: (scale) => (scale.ticks = effects.map((_, value) => ({ value }))),
    ticks: { autoSkip: false, callback: (at) => shorten(effects[at].name) },
  };
  return html`
    <${Chart} title="SHAP values" datasets=${datasets} scales=${{ x: axis("added to the margin"), y }} height=${70 + 34 * effects.length} />
    <p class="faint">Each point is a sampled row. Where the feature is a number, its low values are blue and its high ones orange.</p>`;
}

export function Dependence({ of: { name, values, predictions }, schema }) {
  const outputs = schema.classes.length > 2 ? schema.classes : [schema.positive ?? schema.label.name];
  const hasLevels = typeof values[0] === "string";
  const datasets = outputs.map((label, at) => hasLevels
    ? bars(label, predictions.map((row) => row[at]), colour(at))
    : line(label, values.map((x, step) => ({ x, y: predictions[step][at] })), colour(at)));
  const x = axis(shorten(name), hasLevels && { type: "category", offset: true });
  const y = axis(outputs.length > 1 ? "mean prediction" : `mean prediction of ${shorten(outputs[0])}`, { beginAtZero: hasLevels });
  return html`<${Chart} title="Partial dependence on ${name}" labels=${hasLevels ? values.map(shorten) : undefined} datasets=${datasets} scales=${{ x, y }} height=${220} />`;
}
