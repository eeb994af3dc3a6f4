import { call, download, get, getAll, remove } from "./api.js";
import { chart, metricsIn } from "./chart.js";
import { action, bar, count, facts, field, h, link, live, remarks, section, select, state, table, when } from "./dom.js";
import { metricsTable } from "./models.js";

const RECENT_JOBS = 10;
const hasEnded = (job) => !["queued", "running"].includes(job.state);
const work = (job) => (job.kind === "scoring" ? "scoring" : job.request.learner);
const speed = (rows) => (rows ? `${rows.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 })} rows/s` : "–");

function jobsTable(jobs) {
  const row = (job) => [link("jobs", job.id), work(job), job.dataset?.name, state(job.state), bar(job.progress, "Progress"), when(job.created_at)];
  return table(["Job", "Work", "Data", "State", "Progress", "Submitted"], jobs.map(row), ["None yet. ", h("a", { href: "#/datasets" }, "Upload a file"), " to begin."]);
}

export const jobsPage = () => live(async () => section(null, jobsTable(await getAll("/v1/jobs"))));

export const clusterPage = () =>
  live(async () => {
    const [{ workers }, { items: jobs }] = await Promise.all([get("/v1/cluster"), get("/v1/jobs")]);
    const rows = workers.map((worker) => {
      const shares = jobs.flatMap((job) => job.workers.filter((one) => one.worker === worker.id).map((one) => ({ ...one, job })));
      const held = shares.filter(({ job }) => !hasEnded(job)).map(({ shards, job }) => h("div", {}, `${shards} of `, link("jobs", job.id)));
      const memory = `${(worker.memory_bytes / 1e9).toFixed(1)} GB`;
      return [worker.id, worker.url, worker.cpu, memory, held.length ? held : "none", speed(shares[0]?.rows_per_second)];
    });
    return [
      section("Workers", table(["Worker", "Address", "CPU", "Budget", "Shards", "Latest speed"], rows, "No worker has joined.")),
      section("Latest jobs", jobsTable(jobs.slice(0, RECENT_JOBS))),
    ];
  });

export async function jobPage(id) {
  const [events, plot] = [[], h("div")];
  const metric = select([], null, { change: () => plot.replaceChildren(chart(events, metric.value)) });
  const curves = section(null, h("div", { class: "fields" }, field("Curves of", metric)), plot);
  const details = h("div");
  let job;

  const summary = await live(async () => {
    job = await get(`/v1/jobs/${id}`);
    for (const event of await getAll(`/v1/jobs/${id}/events`, events.length)) events.push(event);
    metric.append(...metricsIn(events).slice(metric.length).map((name) => h("option", { value: name }, name)));
    metric.dispatchEvent(new Event("change"));
    curves.hidden = job.kind === "scoring";
    details.replaceChildren(detailsOf(job, events));
    return summaryOf(job);
  }, () => hasEnded(job));
  return [summary, curves, details];
}

function summaryOf(job) {
  const about = facts({
    State: state(job.state),
    Progress: bar(job.progress, "Progress"),
    Work: work(job),
    Data: job.dataset && (job.kind === "scoring" ? job.dataset.name : link("datasets", job.dataset.id, job.dataset.name)),
    Rows: count(job.rows),
    Seconds: (job.seconds.prepare + job.seconds.train).toFixed(1),
    Placement: job.placement,
    Model: job.model && link("models", job.model),
    Output: job.request.out,
  });
  const parts = job.request.out ? [] : (job.output?.parts ?? []);
  const actions = [
    parts.map((name) => action(name, () => download(`/v1/jobs/${job.id}/parts/${name}`, name))),
    hasEnded(job) ? action("Delete", () => remove("jobs", job.id)) : action("Cancel", () => call("POST", `/v1/jobs/${job.id}/cancel`)),
  ];
  return section(null, about, job.detail && h("p", { class: job.state }, job.detail), remarks(job), actions);
}

function detailsOf(job, events) {
  const shares = job.workers.map((one) => [one.worker, count(one.shards), speed(one.rows_per_second)]);
  const told = events.filter((event) => !["iteration", "part", "note"].includes(event.kind));
  return h("div", { class: "pair" },
    h("div", {},
      section("Workers", table(["Worker", "Shards", "Speed"], shares)),
      section("Events", table(["Time", "Event"], told.map((event) => [new Date(event.time).toLocaleTimeString(), event.message]))),
    ),
    job.kind === "training" && h("div", {}, section("Metrics", metricsTable(job.metrics))),
  );
}
