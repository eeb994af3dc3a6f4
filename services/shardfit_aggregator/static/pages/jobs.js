// The list of jobs, from which some can be chosen for comparison.

import { Checkbox, toggle } from "../lib/controls.js";
import { settings, when } from "../lib/format.js";
import { Bar, Heading, Link, LiveList, Section, State, Table } from "../lib/layout.js";
import { useShared } from "../lib/shared_state.js";
import { html } from "../lib/view.js";
import { headline } from "../parts/metrics.js";

export const labelOf = (job) => (job.kind === "training" ? (job.request.label ?? "label") : null);

export function JobsPage() {
  const [chosen, setChosen] = useShared("compared", []);
  const box = (job) => job.kind === "training" && html`
    <${Checkbox} aria-label="Compare ${job.name ?? job.id}" value=${chosen.includes(job.id)} onChange=${(isOn) => setChosen(toggle(chosen, job.id, isOn))} />`;
  const advice = chosen.length > 1
    ? html`<a href="#/compare/${chosen.join(",")}">Compare ${chosen.length} jobs</a>`
    : html`<span class="faint">Tick two or more jobs to compare them.</span>`;
  return html`
    <${Heading}>Jobs<//>
    <${Section}>
      <p class="inline">${advice}${chosen.length > 0 && html`<button type="button" onClick=${() => setChosen([])}>Untick all</button>`}</p>
      <${LiveList} path="/v1/jobs">${(jobs) => html`<${JobsTable} jobs=${jobs} box=${box} />`}<//>
    <//>`;
}

export function JobsTable({ jobs, box }) {
  const row = (job) => [
    html`<div class="named">${box?.(job)}<${Link} kind="jobs" to=${job} /></div>`,
    job.request.learner ?? "scoring",
    job.dataset?.name,
    labelOf(job),
    headline(job),
    settings({ ...job.request.params, ...job.request.search }),
    html`<${State} of=${job} /> ${job.state === "running" && html`<${Bar} share=${job.progress} label="Progress" />`}`,
    when(job.created_at),
  ];
  return html`
    <${Table} isList titles=${["Job", "Work", "Data", "Label", "Metric", "Settings", "State", "Submitted"]} rows=${jobs.map(row)}
      keys=${jobs.map((job) => job.id)} whenEmpty=${html`None yet. <a href="#/datasets">Upload a file</a> to begin.`} />`;
}
