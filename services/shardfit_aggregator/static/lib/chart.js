// Chart.js as a component, in the page's colours.

import "../vendor/chart.js";
import { html, useLayoutEffect, useRef } from "./view.js";

const COLOURS = ["#2f7de1", "#e07b14", "#1f9d6b", "#d1453b", "#8d63d2", "#b08a1e", "#d45ba1", "#1f9bb0"];
const LONGEST_LABEL = 24;
const LONGEST_LEGEND = 12;

export const GREY = "#8a94a3";
export const colour = (number) => COLOURS[number % COLOURS.length];
export const shorten = (text) => (text.length > LONGEST_LABEL ? `${text.slice(0, LONGEST_LABEL - 1)}…` : text);

export const line = (label, data, tint, more) =>
  ({ type: "line", label, data, borderColor: tint, backgroundColor: tint, borderWidth: 2, pointRadius: data.length > 1 ? 0 : 3, ...more });
export const points = (label, data, tint, more) =>
  ({ type: "scatter", label, data, backgroundColor: tint, borderWidth: 0, pointRadius: 2.5, ...more });
export const bars = (label, data, tint) => ({ type: "bar", label, data, backgroundColor: tint, maxBarThickness: 28 });
export const axis = (text, more) => ({ type: "linear", title: { display: Boolean(text), text }, ...more });

// Data sets with the same label share an entry in the legend. Those without a label have none.
export function Chart({ title, datasets, labels, scales, height = 260, indexAxis }) {
  const [canvas, chart] = [useRef(), useRef()];
  useLayoutEffect(() => {
    const style = getComputedStyle(document.body);
    globalThis.Chart.defaults.color = style.getPropertyValue("--faint");
    globalThis.Chart.defaults.borderColor = style.getPropertyValue("--line");
    chart.current = new globalThis.Chart(canvas.current, { type: indexAxis ? "bar" : "scatter" });
    return () => chart.current.destroy();
  }, []);
  useLayoutEffect(() => {
    const names = datasets.map((one) => one.label);
    const entries = new Set(names.filter(Boolean)).size;
    const filter = ({ text, datasetIndex }) => text && names.indexOf(text) === datasetIndex;
    const legend = { display: entries > 1 && entries <= LONGEST_LEGEND, onClick: null, labels: { filter, boxWidth: 14, boxHeight: 2 } };
    const interaction = { mode: "nearest", intersect: false };
    chart.current.data = { labels, datasets };
    chart.current.options = { animation: false, maintainAspectRatio: false, locale: "en", indexAxis, scales, interaction, plugins: { legend } };
    chart.current.update();
  });
  return html`
    <figure>
      <figcaption>${title}</figcaption>
      <div class="chart" style=${{ height: `${height}px` }}><canvas ref=${canvas} role="img" aria-label=${title} /></div>
    </figure>`;
}

// One bar for each name and each of the `series`, which are pairs of a label and the values.
export function BarChart({ title, unit, names, series }) {
  const datasets = series.map(([label, values], at) =>
    bars(label, values, series.length > 1 ? colour(at) : values.map((value) => colour(value < 0 ? 1 : 0))));
  const scales = { x: axis(unit), y: { type: "category", grid: { display: false }, ticks: { autoSkip: false } } };
  const height = 80 + names.length * (14 + 8 * Math.min(series.length, 5));
  return html`<${Chart} title=${title} labels=${names.map(shorten)} datasets=${datasets} scales=${scales} height=${height} indexAxis="y" />`;
}
