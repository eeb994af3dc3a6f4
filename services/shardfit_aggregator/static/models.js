import { call, download, get, getAll, remove } from "./api.js";
import { action, bar, count, facts, field, figure, form, h, link, live, remarks, section, table, when } from "./dom.js";

const SHOWN_FEATURES = 20;
const ROLES = { train: "Training", validation: "Validation", out_of_bag: "Out of bag", cross_validation: "Mean of folds", cross_validation_std: "Standard deviation" };
const TREE_EXPORTS = [["xgboost", "XGBoost", "xgboost.json"], ["onnx", "ONNX", "onnx"], ["text", "Trees as text", "txt"]];
const EXPORTS = { gbt: TREE_EXPORTS, forest: TREE_EXPORTS, svm: [["libsvm", "LIBSVM", "libsvm"]] };

export function metricsTable(metrics) {
  const roles = Object.keys(ROLES).filter((role) => Object.keys(metrics?.[role] ?? {}).length);
  const names = [...new Set(roles.toReversed().flatMap((role) => Object.keys(metrics[role])))].filter((name) => !name.startsWith("confusion_"));
  return table(["Metric", ...roles.map((role) => ROLES[role])], names.map((name) => [name, ...roles.map((role) => figure(metrics[role][name]))]));
}

export const modelsPage = () =>
  live(async () => {
    const row = (one) => [link("models", one.id), one.aliases.join(", "), one.learner, one.task.label.name, one.dataset?.name, when(one.created_at)];
    return section(null, table(["Model", "Aliases", "Learner", "Label", "Data", "Made"], (await getAll("/v1/models")).map(row)));
  });

export async function modelPage(name) {
  const model = await get(`/v1/models/${name}`);
  const [path, exports] = [`/v1/models/${model.id}`, EXPORTS[model.learner] ?? []];
  const schema = await get(`${path}/schema`);
  const about = facts({
    Learner: model.learner,
    Task: `${model.task.kind} of ${model.task.label.name}`,
    "Positive class": schema.positive,
    Threshold: schema.threshold,
    Data: model.dataset && `${model.dataset.name}, ${count(model.dataset.rows)} rows`,
    Job: model.job && link("jobs", model.job),
    Aliases: model.aliases.join(", "),
  });
  const downloads = [
    action("Download model", () => download(`${path}/file`, `${model.id}.json`)),
    [...exports, ...(exports.length ? [["coding", "Coding of exports", "coding.json"]] : [])].map(([to, title, ending]) =>
      action(title, () => download(`${path}/export?to=${to}`, `${model.id}.${ending}`)),
    ),
  ];
  const settings = Object.entries(model.params).filter(([, value]) => value != null);
  return [
    section(null, about, remarks(model), h("p", {}, downloads)),
    section("Try a prediction", predictionForm(path, schema)),
    h("div", { class: "pair" }, section("Metrics", metricsTable(model.metrics)), importances(model)),
    section("Settings", facts(Object.fromEntries(settings.map(([key, value]) => [key, JSON.stringify(value)])))),
    action("Delete", () => remove("models", model.id)),
  ];
}

function importances({ importances, weights }) {
  const top = (byName, size) => Object.entries(byName).sort((a, b) => size(b[1]) - size(a[1])).slice(0, SHOWN_FEATURES);
  if (Object.keys(weights).length) {
    const rows = top(weights, (own) => Math.max(...own.map(Math.abs))).map(([name, own]) => [name, own.map(figure).join("  ")]);
    return section("Largest weights", table(["Feature", "Weight"], rows));
  }
  const rows = top(importances, Number).map(([name, share]) => [name, [bar(share, name), ` ${(100 * share).toFixed(1)}%`]]);
  return section("Importance", table(["Feature", "Share of gain"], rows, "This model has none."));
}

function predictionForm(path, { inputs, indices }) {
  const isSparse = indices || inputs.some((input) => input.kind === "hashed");
  const controls = isSparse ? [] : inputs.filter((input) => input.required).map((input, at) => {
    const choices = input.kind === "boolean" ? ["true", "false"] : (input.categories ?? []).slice(0, 1000);
    const control = h("input", { list: `choices-${at}`, placeholder: input.kind === "timestamp" ? "2024-12-31 18:30" : input.kind });
    return { name: input.name, control, list: h("datalist", { id: `choices-${at}` }, choices.map((value) => h("option", { value }))) };
  });
  const json = h("textarea", { rows: 2 }, indices ? '{"f1": 0.5}' : '{"space^name": 1}');
  const fields = isSparse ? field("A row, as JSON", json) : h("div", { class: "fields" }, controls.map((one) => [field(one.name, one.control), one.list]));
  return form("Predict", fields, async () => {
    const row = isSparse ? JSON.parse(json.value) : Object.fromEntries(controls.map((one) => [one.name, one.control.value || null]));
    const { predictions: [answer], unseen, missing, notes } = await call("POST", `${path}/predict`, { rows: [row] });
    const chances = Object.entries(answer.probabilities ?? {}).sort((a, b) => b[1] - a[1]).slice(0, SHOWN_FEATURES);
    return h("div", {},
      facts({ Prediction: answer.label ?? String(answer.value), "Unseen category in": Object.keys(unseen).join(", "), Missing: Object.keys(missing).join(", ") }),
      remarks({ notes: notes.filter((note) => !note.startsWith("Rows with a category")), warnings: [] }),
      chances.length > 0 && table(["Class", "Probability"], chances.map(([name, chance]) => [name, [bar(chance, name), ` ${figure(chance)}`]])),
    );
  });
}
