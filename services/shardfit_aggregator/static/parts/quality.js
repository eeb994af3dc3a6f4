// Pictures of how good some predictions are: ROC and precision-recall, confusion, calibration and residuals.

import { Chart, GREY, axis, colour, line, points } from "../lib/chart.js";
import { Input } from "../lib/controls.js";
import { figure, percent } from "../lib/format.js";
import { Facts, Table } from "../lib/layout.js";
import { html, useState } from "../lib/view.js";

const share = (title) => axis(title, { min: 0, max: 1 });
const diagonal = () => line("", [{ x: 0, y: 0 }, { x: 1, y: 1 }], GREY, { borderDash: [4, 4], borderWidth: 1 });

export function Quality({ curves, schema }) {
  const { cuts, confusion, calibration, residuals } = curves;
  if (cuts.length) return html`<${TwoClasses} curves=${curves} schema=${schema} />`;
  return html`
    <div class="pair">
      ${confusion.length > 0 && html`<${Confusion} cells=${confusion} classes=${schema.classes} />`}
      ${calibration.length > 0 && html`<${Calibration} bins=${calibration} of="the predicted class" />`}
      ${residuals.length > 0 && html`<${Residuals} pairs=${residuals} />`}
    </div>`;
}

function TwoClasses({ curves, schema }) {
  const cuts = curves.cuts.toReversed();
  const own = curves.has_probabilities ? (schema.threshold ?? 0.5) : 0;
  const [position, setPosition] = useState(cuts.findLastIndex((cut) => cut.threshold <= own));
  const [{ true_positives: positives, false_positives: negatives }, cut] = [cuts[0], cuts[Math.max(position, 0)]];
  const { threshold, true_positives: found, false_positives: mistaken } = cut;
  const roc = (one) => ({ x: one.false_positives / negatives, y: one.true_positives / positives });
  const precision = (one) => ({ x: one.true_positives / positives, y: one.true_positives / (one.true_positives + one.false_positives) });
  const curve = (place) => [points("", [place(cut)], colour(1), { pointRadius: 6, clip: false }), line("", cuts.map(place), colour(0), { clip: false })];
  const rates = {
    Threshold: figure(threshold),
    Precision: percent(precision(cut).y),
    Recall: percent(roc(cut).y),
    "False positive rate": percent(roc(cut).x),
    Accuracy: percent((found + negatives - mistaken) / (positives + negatives)),
  };
  return html`
    <${Input} label="Threshold for ${schema.positive}" type="range" min="0" max=${cuts.length - 1} aria-valuetext=${figure(threshold)}
      help="Moving it changes only these pictures. To give a model another, train it with the setting threshold."
      value=${position} onChange=${(text) => setPosition(Number(text))} />
    <${Facts} of=${rates} />
    <div class="pair">
      <${Chart} title="ROC curve" datasets=${[...curve(roc), diagonal()]} scales=${{ x: share("false positive rate"), y: share("recall") }} />
      <${Chart} title="Precision and recall" datasets=${curve(precision)} scales=${{ x: share("recall"), y: share("precision") }} />
      <${Confusion} cells=${[[negatives - mistaken, mistaken], [positives - found, found]]} classes=${schema.classes} />
      ${curves.calibration.length > 0 && html`<${Calibration} bins=${curves.calibration} of=${schema.positive} />`}
    </div>`;
}

function Confusion({ cells, classes }) {
  const rows = cells.map((row, at) => {
    const total = row.reduce((sum, cell) => sum + cell) || 1;
    const shade = (cell) => ({ background: `color-mix(in srgb, var(--accent) ${(45 * cell) / total}%, transparent)` });
    return [`Truly ${classes[at]}`, ...row.map((cell) => html`<span class="cell" style=${shade(cell)}>${figure(cell)}</span>`)];
  });
  const titles = ["", ...classes.map((name) => `Predicted ${name}`)];
  return html`<figure aria-label="Confusion matrix"><figcaption>Confusion matrix</figcaption><${Table} titles=${titles} rows=${rows} /></figure>`;
}

function Calibration({ bins, of }) {
  const data = bins.map((bin) => ({ x: bin.predicted, y: bin.observed }));
  const scales = { x: share(`predicted probability of ${of}`), y: share("share of rows that were") };
  return html`<${Chart} title="Calibration" datasets=${[line("", data, colour(0), { pointRadius: 3, clip: false }), diagonal()]} scales=${scales} />`;
}

function Residuals({ pairs }) {
  const plot = (title, y, place) => html`
    <${Chart} title=${title} datasets=${[points("", pairs.map(place), `${colour(0)}90`)]} scales=${{ x: axis("prediction"), y: axis(y) }} />`;
  return [
    plot("Labels and predictions", "label", ([x, residual]) => ({ x, y: x + residual })),
    plot("Residuals", "label less prediction", ([x, y]) => ({ x, y })),
  ];
}
