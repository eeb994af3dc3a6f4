// The workers, those that were lost, and the latest jobs.

import { get } from "../lib/api.js";
import { speed, when } from "../lib/format.js";
import { Heading, Link, Loaded, Section, Table } from "../lib/layout.js";
import { never, useLoaded } from "../lib/requests.js";
import { html } from "../lib/view.js";
import { hasEnded } from "../parts/scoring.js";
import { JobsTable } from "./jobs.js";

const RECENT_JOBS = 10;

export function ClusterPage() {
  const loaded = useLoaded(() => Promise.all([get("/v1/cluster"), get("/v1/jobs")]), { isFinal: never });
  return html`<${Heading}>Cluster<//><${Loaded} of=${loaded}>${show}<//>`;
}

function show([{ workers, lost = [], datasplits = [] }, { items: jobs }]) {
  function describe(worker) {
    const shares = jobs.flatMap((job) => job.workers.filter((one) => one.worker === worker.id).map((one) => ({ ...one, job })));
    const held = shares.filter(({ job }) => !hasEnded(job)).map(({ shards, job }) => html`<div>${shards} of <${Link} kind="jobs" to=${job} /></div>`);
    const memory = `${(worker.memory_bytes / 1e9).toFixed(1)} GB`;
    return [worker.id, html`<span class="ready">alive</span>`, worker.url, worker.cpu, memory, held.length ? held : "none", speed(shares[0]?.rows_per_second)];
  }
  const rows = [...workers.map(describe), ...lost.map((one) => [one.id, html`<span class="failed">lost ${when(one.lost_at)}</span>`, one.url, "", "", "", ""])];
  const datasplitRows = datasplits.map((one) => [one.url, one.is_live ? "alive" : html`<span class="failed">${one.detail ?? "lost"}</span>`]);
  return html`
    <${Section} title="Workers">
      <${Table} isList titles=${["Worker", "State", "Address", "CPU", "Budget", "Shards", "Latest speed"]} rows=${rows}
        keys=${rows.map(([id]) => id)} whenEmpty="No worker has joined." />
    <//>
    ${datasplits.length > 0 && html`<${Section} title="Datasplits"><${Table} isList titles=${["Address", "State"]} rows=${datasplitRows} /><//>`}
    <${Section} title="Latest jobs"><${JobsTable} jobs=${jobs.slice(0, RECENT_JOBS)} /><//>`;
}
