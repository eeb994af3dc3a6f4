// Several training jobs side by side.

import { getAll, getIfThere } from "../lib/api.js";
import { Chart, axis, colour, line } from "../lib/chart.js";
import { count, figure, setting } from "../lib/format.js";
import { Heading, Link, Loaded, Reference, Section, State, Table } from "../lib/layout.js";
import { useLoaded } from "../lib/requests.js";
import { html } from "../lib/view.js";
import { MetricChoice, tracePoints } from "../parts/learning_curves.js";
import { ROLES, namesIn } from "../parts/metrics.js";
import { hasEnded } from "../parts/scoring.js";
import { labelOf } from "./jobs.js";

const FACTS = {
  State: (job) => html`<${State} of=${job} />`,
  Model: (job) => job.model && html`<${Reference} kind="models" to=${{ id: job.model }} />`,
  Learner: (job) => job.request.learner,
  Data: (job) => job.dataset?.name,
  Label: labelOf,
  Rows: (job) => count(job.rows),
  "Held-out rows": (job) => count(job.held_out_rows),
  "Left out": (job) => job.left_out?.join(", "),
  Seconds: (job) => (job.seconds.prepare + job.seconds.train).toFixed(1),
};

async function loadJob(id) {
  const job = await getIfThere(`/v1/jobs/${id}`);
  return job && { ...job, events: await getAll(`/v1/jobs/${id}/events`) };
}

export function ComparisonPage({ id }) {
  const ids = id.split(",");
  const loaded = useLoaded(async () => (await Promise.all(ids.map(loadJob))).filter(Boolean), { isFinal: (jobs) => jobs.every(hasEnded) });
  const show = (jobs) => html`
    ${jobs.length < ids.length && html`<p class="warning">${ids.length - jobs.length} of these jobs no longer exist.</p>`}
    <${Section}><${SideBySide} jobs=${jobs} /><//>
    <${Section} title="Validation curves"><${Curves} jobs=${jobs} /><//>`;
  return html`<${Heading}>Comparison<//><${Loaded} of=${loaded}>${show}<//>`;
}

function SideBySide({ jobs }) {
  const params = jobs.map(({ request }) => ({ ...request.params, ...request.search }));
  const settingRows = [...new Set(params.flatMap(Object.keys))].map((name) => [name, ...params.map((own) => setting(own[name]) ?? "default")]);
  const metricRows = Object.entries(ROLES).filter(([role]) => role !== "cross_validation_std").flatMap(([role, title]) =>
    namesIn(...jobs.map((job) => job.metrics[role])).map((name) =>
      [html`${name} <small>${title.toLowerCase()}</small>`, ...jobs.map((job) => figure(job.metrics[role]?.[name]))]));
  const rows = [...Object.entries(FACTS).map(([name, read]) => [name, ...jobs.map(read)]), ...settingRows, ...metricRows];
  return html`<${Table} titles=${["", ...jobs.map((job) => html`<${Link} kind="jobs" to=${job} />`)]} rows=${rows} />`;
}

function Curves({ jobs }) {
  function draw(metric) {
    const datasets = jobs.flatMap((job, at) =>
      [...tracePoints(job.events, "validation", metric).values()].map((data) => line(job.name ?? job.id, data, colour(at))));
    return html`<${Chart} title="${metric} by iteration" datasets=${datasets} scales=${{ x: axis("iteration", { min: 0 }), y: axis(metric) }} height=${300} />`;
  }
  return html`<${MetricChoice} events=${jobs.flatMap((job) => job.events)}>${draw}<//>`;
}
