import { call, get, getAll, remove, upload } from "./api.js";
import { action, count, facts, field, form, h, link, live, remarks, section, select, state, table, when } from "./dom.js";

const LEARNERS = [
  ["gbt", "Boosted trees"], ["auto", "Automatic: the best blend"], ["forest", "Random forest"],
  ["linear", "Linear model"], ["svm", "Kernel SVM"],
];

export async function datasetsPage() {
  const file = h("input", { type: "file", required: true });
  const options = h("input", { placeholder: "separator=; date_order=dmy" });
  const fields = [field("File", file), field("Reading options, if it needs any", options)];
  const uploading = form("Upload", h("div", { class: "fields" }, fields), async () => {
    const query = new URLSearchParams([["name", file.files[0].name], ...pairs(options.value)]);
    location.hash = `#/datasets/${(await upload(`/v1/datasets?${query}`, file.files[0])).id}`;
  });
  const list = await live(async () => {
    const row = (one) => [link("datasets", one.id, one.name), state(one.state), count(one.rows), count(one.columns.length), when(one.created_at)];
    return table(["Name", "State", "Rows", "Columns", "Made"], (await getAll("/v1/datasets")).map(row));
  });
  return [section("Upload CSV, Parquet, Arrow, ORC, xlsx, JSON Lines, LIBSVM or VW", uploading), section(null, list)];
}

export async function datasetPage(id) {
  let dataset;
  const training = h("div");
  const about = await live(async () => {
    dataset = await get(`/v1/datasets/${id}`);
    if (dataset.state === "ready") training.replaceChildren(trainingForm(dataset), schema(dataset));
    const { name, rows, files, where, detail } = dataset;
    const known = facts({ Name: name, State: state(dataset.state), Rows: count(rows), Files: count(files), Condition: where });
    return section(null, known, detail && h("p", { class: "failed" }, detail), remarks(dataset));
  }, () => dataset.state !== "reading");
  return [about, training, action("Delete", () => remove("datasets", id))];
}

function schema({ columns }) {
  return section("Columns", table(["Name", "Kind", "Missing"], columns.map((one) => [one.name, one.kind, count(one.missing)])));
}

function trainingForm(dataset) {
  const names = dataset.columns.filter((one) => one.entries == null).map((one) => one.name);
  const label = select(names.map((name) => [name]), names.includes("label") ? "label" : names.at(-1));
  const ignore = select(names.map((name) => [name]), null, { multiple: true, size: 3 });
  const learner = select(LEARNERS, "gbt");
  const share = h("input", { type: "number", min: 0, max: 90, step: "any", value: 20 });
  const positive = h("input", { placeholder: "The second of two" });
  const settings = h("input", { placeholder: "max_depth=4 seed=1" });
  const fields = [
    field("Label", label),
    field("Learner", learner),
    field("Rows held out for validation, %", share),
    field("Positive class", positive),
    field("Settings", settings),
    field("Columns to leave out", ignore),
  ];
  return section("Train", form("Train", h("div", { class: "fields" }, fields), async () => {
    const params = Object.fromEntries(pairs(settings.value).map(([key, text]) => [key, asJson(text)]));
    const job = await call("POST", "/v1/jobs", {
      dataset: dataset.id,
      label: label.value,
      learner: learner.value,
      ignore: [...ignore.selectedOptions].map((option) => option.value),
      positive: positive.value || null,
      params: { validation_fraction: params.cv ? null : share.value / 100 || null, ...params },
    });
    location.hash = `#/jobs/${job.id}`;
  }));
}

// From `a=1 b={"x": 2}`, or `a=1, b=2`.
function pairs(text) {
  return text.trim().split(/(?<!=),?\s+(?=\w+\s*=)|(?<==,)\s+/).filter(Boolean).map((pair) => {
    const [, key, value] = pair.match(/^(\w+)\s*=\s*(.*)$/) ?? [];
    if (!key) throw new Error(`Write ${pair} as KEY=VALUE.`);
    return [key, value];
  });
}

function asJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}
