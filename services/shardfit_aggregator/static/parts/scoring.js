// Scoring a file or a data set with a model, and what a scoring job found.

import { call, downloadJoined, get, getAll, getIfThere, upload } from "../lib/api.js";
import { Action, Checkbox, Fields, FileInput, Form, Input, Select } from "../lib/controls.js";
import { count, figure, percent } from "../lib/format.js";
import { Alert, Bar, Facts, Link, Remarks, State, Table } from "../lib/layout.js";
import { useLoaded } from "../lib/requests.js";
import { useForm } from "../lib/shared_state.js";
import { html } from "../lib/view.js";
import { Dependence, Effects } from "./explanations.js";
import { namesIn } from "./metrics.js";
import { Quality } from "./quality.js";
import { useReadingOptions } from "./reading.js";

const SHOWN_SHIFTS = 20;
const LARGE_SHIFT = 0.25;

export const hasEnded = (job) => !["queued", "running"].includes(job.state);

export function ScoringForm({ model, schema }) {
  const { data: datasets = [] } = useLoaded(() => getAll("/v1/datasets"));
  const [form, change, bind] = useForm(`scoring ${model.id}`, { analyze: true });
  const reading = useReadingOptions(model.id);
  const { data: job, error } = useLoaded(async () => form.job && getIfThere(`/v1/jobs/${form.job}`), {
    key: form.job,
    isFinal: (found) => !found || hasEnded(found),
  });
  const dataset = datasets.find((one) => one.id === form.dataset);
  const columns = dataset?.columns.map((one) => one.name);

  async function score() {
    change({ job: null });
    const rows = dataset ? { dataset: dataset.id } : { options: await reading.read() };
    if (!dataset) rows.sources = [(await upload("/v1/uploads", { name: form.file.name }, form.file)).source];
    const { id } = await call("POST", "/v1/jobs/scoring", {
      ...rows,
      model: model.id,
      name: `Scores of ${(dataset ?? form.file).name}`.slice(0, 255),
      keep: (form.keep ?? "").split("\n").map((name) => name.trim()).filter(Boolean),
      explain: Boolean(form.explain),
      analyze: form.analyze ? { by: form.by || undefined } : undefined,
    });
    change({ job: id });
    return location.hash.startsWith("#/models/") ? null : { next: `#/jobs/${id}` };
  }

  const choices = datasets.filter((one) => one.state === "ready").map((one) => [one.id, one.name]);
  return html`
    <${Form} verb="Score" subject="Submitting the rows to score" act=${score} whenFailed=${reading.offer}>
      <${Fields}>
        <${Select} label="Rows to score" none="A file" choices=${choices} ...${bind("dataset")} />
        ${!dataset && html`<${FileInput} label="File" value=${form.file} onChange=${(file) => change({ file })} />`}
        <${Input} as="textarea" rows="1" label="Columns to copy" help="Such as an id. Put one on each line." ...${bind("keep")} />
        ${form.analyze && html`<${Input} label="Metrics by" help="A column, for whose values the metrics are given apart." suggestions=${columns} ...${bind("by")} />`}
      <//>
      <${Checkbox} label="Measure and explain the model on these rows" ...${bind("analyze")} />
      <${Checkbox} label="Add each feature's contribution to the download" ...${bind("explain")} />
      ${!dataset && reading.fields}
      <${Alert} error=${job?.state === "failed" ? { message: job.detail } : error} />
      ${job?.state === "failed" && !dataset && reading.offer(job)}
    <//>
    ${job && job.state !== "failed" && html`
      <${Facts} of=${{
        Job: html`<${Link} kind="jobs" to=${job} />`,
        State: html`<${State} of=${job} />`,
        Progress: !hasEnded(job) && html`<${Bar} share=${job.progress} label="Progress" /> ${job.detail}`,
        Rows: count(job.rows),
      }} />
      <${Remarks} of=${job} />
      ${job.output && html`<p><${DownloadScores} job=${job} /></p><${Findings} output=${job.output} schema=${schema} />`}`}`;
}

// Parquet files cannot be joined end to end, so each has its own button.
export function DownloadScores({ job }) {
  const { parts } = job.output;
  const action = (verb, names, file) =>
    html`<${Action} verb=${verb} act=${() => downloadJoined(names.map((name) => `/v1/jobs/${job.id}/parts/${name}`), file)} />`;
  if (job.request.format === "csv" || parts.length === 1) return action("Download scores", parts, `scores.${job.request.format}`);
  return parts.map((name) => action(`Download ${name}`, [name], name));
}

// Without the model's `schema`, which goes with the model, only the tables are shown.
export function Findings({ output: { analysis, drift }, schema }) {
  return html`
    ${analysis?.rows > 0 && html`<h3>Metrics on ${count(analysis.rows)} rows with a label</h3><${Segments} analysis=${analysis} />`}
    ${schema && analysis?.curves && html`<${Quality} curves=${analysis.curves} schema=${schema} />`}
    ${schema && analysis && html`<${Explanations} analysis=${analysis} schema=${schema} />`}
    ${drift && html`<${Drift} columns=${drift.columns} />`}`;
}

const Explanations = ({ analysis: { effects, dependences }, schema }) => html`
  ${effects.length > 0 && html`<${Effects} effects=${effects} />`}
  <div class="pair">${dependences.map((one) => html`<${Dependence} key=${one.name} of=${one} schema=${schema} />`)}</div>`;

function Segments({ analysis }) {
  const names = namesIn(analysis.metrics);
  const row = (title, { rows, metrics }) => [title, count(rows), ...names.map((name) => figure(metrics[name]))];
  const rows = [row("All", analysis), ...analysis.segments.map((one) => row(one.value ?? "(missing)", one))];
  return html`<${Table} titles=${["Segment", "Rows", ...names]} rows=${rows} />`;
}

function Drift({ columns }) {
  const row = (one) => [
    one.name,
    html`<span class=${one.shift > LARGE_SHIFT ? "warning" : ""}>${one.shift.toFixed(3)}</span>`,
    `${percent(one.missing_in_training)} → ${percent(one.missing)}`,
    one.largest_change,
  ];
  return html`
    <h3>Drift from the training data</h3>
    <p class="faint">A shift below 0.1 is usually taken for no change, and one above ${LARGE_SHIFT} for a large one.</p>
    <${Table} isList titles=${["Column", "Shift", "Missing", "Largest change"]} rows=${columns.slice(0, SHOWN_SHIFTS).map(row)} />`;
}

// SHAP values and partial dependence on the model's own training data. An earlier job that found them is used again.
export function TrainingExplanations({ model, schema }) {
  const isOurs = ({ request, state }) =>
    request.analyze && request.model === model.id && request.dataset === model.dataset.id && !["failed", "cancelled"].includes(state);
  const load = async (last) => (last ? get(`/v1/jobs/${last.id}`) : ((await getAll("/v1/jobs")).find(isOurs) ?? null));
  const { data: job, error, reload } = useLoaded(load, { isFinal: (found) => !found || hasEnded(found) });
  const name = `Explanation of ${model.name ?? model.id}`.slice(0, 255);
  const start = () => call("POST", "/v1/jobs/scoring", { model: model.id, dataset: model.dataset.id, name, analyze: {} }).then(reload);
  if (job?.output) return html`<${Explanations} analysis=${job.output.analysis} schema=${schema} />`;
  if (job) return html`<p><${Link} kind="jobs" to=${job} />: <${State} of=${job} /> ${job.detail}</p>`;
  return html`<${Alert} error=${error} />${job === null && html`<p><${Action} verb="Show SHAP values and partial dependence" act=${start} /></p>`}`;
}
