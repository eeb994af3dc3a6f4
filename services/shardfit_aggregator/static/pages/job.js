// One job, kept up to date until it ends.

import { call, download, get, getAll, getIfThere } from "../lib/api.js";
import { Action, Delete, Rename } from "../lib/controls.js";
import { count, settings, speed } from "../lib/format.js";
import { Bar, Facts, ItemPage, Reference, Remarks, Section, State, Table } from "../lib/layout.js";
import { useLoaded } from "../lib/requests.js";
import { html } from "../lib/view.js";
import { LearningCurves } from "../parts/learning_curves.js";
import { Leaderboard, MetricsTable } from "../parts/metrics.js";
import { DownloadScores, Findings, hasEnded } from "../parts/scoring.js";
import { labelOf } from "./jobs.js";

export function JobPage({ id }) {
  async function load({ events = [] } = {}) {
    const job = await get(`/v1/jobs/${id}`);
    const about = job.state === "succeeded" && (await getIfThere(`/v1/models/${job.model}${job.kind === "scoring" ? "/schema" : ""}`));
    return { ...job, about, events: [...events, ...(await getAll(`/v1/jobs/${id}/events`, events.length))] };
  }
  const loaded = useLoaded(load, { isFinal: hasEnded });
  const show = (job) => html`
    <${Summary} job=${job} reload=${loaded.reload} />
    ${job.kind === "training" && html`<${Section} title="Learning curves"><${LearningCurves} job=${job} events=${job.events} /><//>`}
    ${job.about?.leaderboard && html`<${Leaderboard} of=${job.about.leaderboard} />`}
    ${(job.output?.drift || job.output?.analysis) && html`<${Section} title="Findings"><${Findings} output=${job.output} schema=${job.about} /><//>`}
    <${Details} job=${job} />`;
  return html`<${ItemPage} kind="jobs" id=${id} loaded=${loaded}>${show}<//>`;
}

function Summary({ job, reload }) {
  const { request, dataset, validation } = job;
  const path = `/v1/jobs/${job.id}`;
  const isSearch = request.search || request.learner === "auto";
  const facts = {
    State: html`<${State} of=${job} />`,
    Progress: !hasEnded(job) && html`<${Bar} share=${job.progress} label="Progress" />`,
    "Place in the queue": job.queue_position,
    Model: job.model && html`<${Reference} kind="models" to=${{ id: job.model }} />`,
    Work: request.learner ?? "scoring",
    Data: dataset && (request.dataset ? html`<${Reference} kind="datasets" to=${{ ...dataset, id: request.dataset }} />` : dataset.name),
    "Validation data": validation && html`<${Reference} kind="datasets" to=${validation} />`,
    Label: labelOf(job),
    Task: job.kind === "training" && job.task,
    Rows: count(job.rows),
    "Held-out rows": count(job.held_out_rows),
    "Left out": job.left_out?.join(", "),
    Settings: settings({ ...request.params, ...request.search }),
    Seconds: (job.seconds.prepare + job.seconds.train).toFixed(1),
    Placement: job.placement,
    Output: request.out,
    Id: job.id,
  };
  const cancel = (query) => () => call("POST", `${path}/cancel${query}`).then(reload);
  const saveHeldOut = async () => ({ notes: await download(`${path}/held-out-predictions`, "held-out.csv") });
  // The buttons come first, so that nothing that grows above them moves them from under the pointer.
  return html`
    <${Section}>
      <div class="actions">
        ${!hasEnded(job) && html`<${Action} verb="Cancel" act=${cancel("")} />`}
        ${!hasEnded(job) && isSearch && html`<${Action} verb="Stop, and keep the best so far" act=${cancel("?keep_best=true")} />`}
        ${job.output && !request.out && html`<${DownloadScores} job=${job} />`}
        ${job.state === "succeeded" && request.held_out_predictions && html`<${Action} verb="Download held-out predictions" act=${saveHeldOut} />`}
      </div>
      <${Facts} of=${facts} />
      ${job.detail && html`<p class=${job.state}>${job.detail}</p>`}
      <${Remarks} of=${job} />
      <${Rename} kind="jobs" item=${job} onDone=${reload} />
    <//>`;
}

function Details({ job }) {
  const shares = job.workers.map((one) => [one.worker, count(one.shards), speed(one.rows_per_second)]);
  const told = job.events.filter((event) => !["iteration", "part", "note"].includes(event.kind));
  return html`
    <div class="pair">
      ${job.kind === "training" && html`<${Section} title="Metrics"><${MetricsTable} metrics=${job.metrics} /><//>`}
      <${Section} title="Workers and events">
        <${Table} titles=${["Worker", "Shards", "Speed"]} rows=${shares} />
        <${Table} titles=${["Time", "Event"]} rows=${told.map((event) => [new Date(event.time).toLocaleTimeString(), event.message])} />
      <//>
    </div>
    ${hasEnded(job) && html`<${Delete} kind="jobs" item=${job} />`}`;
}
