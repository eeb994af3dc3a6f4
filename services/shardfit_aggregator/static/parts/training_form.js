// The form that starts a training job. Its settings come from the API's own schemas.

import { call, get, getAll, getSpec } from "../lib/api.js";
import { Checklist, Fields, Form, Input, More, Select } from "../lib/controls.js";
import { Loaded } from "../lib/layout.js";
import { useLoaded } from "../lib/requests.js";
import { SchemaFields, readFields, takesList } from "../lib/schema_fields.js";
import { useForm } from "../lib/shared_state.js";
import { html } from "../lib/view.js";

const LEARNERS = {
  gbt: ["Boosted trees", "BoostingSettings"],
  auto: ["Automatic: the best blend", "AutoSettings"],
  forest: ["Random forest", "ForestSettings"],
  linear: ["Linear model", "LinearSettings"],
  svm: ["Kernel SVM", "SvmSettings"],
};
const VALIDATIONS = [["holdout", "Hold out some rows"], ["folds", "Cross-validate"], ["dataset", "Another data set"], ["none", "None"]];
const ROLES = ["weight", "group", "time", "offset", "exposure"];
const JOB_FIELDS = ["init_model", "placement", "priority", "time_limit"];
const SET_ELSEWHERE = ["task", "validation_fraction", "cv", "time_limit"];
const COMMON = ["effort", "n_estimators", "learning_rate", "max_depth", "early_stopping_rounds", "min_samples_leaf", "loss", "kernel", "C"];
const MOST_KEPT_PREDICTIONS = 1_000_000; // of held-out rows and classes, from which a model's pictures are drawn

const pick = (object, names) => Object.fromEntries(names.map((name) => [name, object[name]]));

export function TrainingForm({ dataset }) {
  const loaded = useLoaded(() => Promise.all([getSpec(), getAll("/v1/datasets")]));
  const show = ([spec, datasets]) => html`<${Filled} dataset=${dataset} schemas=${spec.components.schemas} datasets=${datasets} />`;
  return html`<${Loaded} of=${loaded}>${show}<//>`;
}

function Filled({ dataset, schemas, datasets }) {
  const names = dataset.columns.filter((one) => one.entries == null).map((one) => one.name);
  const initial = { label: names.includes("label") ? "label" : "", learner: "gbt", method: "holdout", share: "20", folds: "5", ignore: [] };
  const [form, change, bind] = useForm(`training ${dataset.id}`, initial);
  const [typed, , bindSetting] = useForm(`settings ${dataset.id} ${form.learner}`);
  const settingSchemas = schemas[LEARNERS[form.learner][1]].properties;
  const jobSchemas = pick(schemas.JobRequest.properties, JOB_FIELDS);
  const settingNames = Object.keys(settingSchemas).filter((name) => !SET_ELSEWHERE.includes(name));
  const { classes, task } = useLabel(dataset, form.label);
  const chosenTask = form.task || task;
  const hasTwoClasses = chosenTask === "classification" && classes?.length === 2;
  const roles = Object.fromEntries(ROLES.filter((role) => form[role]).map((role) => [role, form[role]]));
  const features = names.filter((name) => name !== form.label && ![roles.weight, roles.offset, roles.exposure].includes(name));
  const others = datasets.filter((one) => one.id !== dataset.id && one.state === "ready").map((one) => [one.id, one.name]);

  async function train() {
    const settings = Object.entries(readFields(settingSchemas, typed));
    const isSearched = ([name, value]) => Array.isArray(value) && !takesList(settingSchemas[name]);
    const search = settings.filter(isSearched);
    const method = form.learner === "auto" ? "own" : form.method;
    const params = {
      ...Object.fromEntries(settings.filter((one) => !isSearched(one))),
      task: form.task || undefined,
      validation_fraction: method === "holdout" ? form.share / 100 : undefined,
      cv: method === "folds" ? Number(form.folds) : undefined,
    };
    const margins = chosenTask === "classification" ? Math.max((classes?.length ?? Infinity) - 1, 1) : 1;
    const job = await call("POST", "/v1/jobs", {
      ...pick(form, ["label", "learner"]),
      ...roles,
      ...readFields(jobSchemas, form),
      dataset: dataset.id,
      name: form.name?.trim() || undefined,
      params,
      search: search.length ? Object.fromEntries(search) : undefined,
      validation: method === "dataset" ? form.validation : undefined,
      ignore: form.ignore.filter((name) => features.includes(name)),
      positive: (hasTwoClasses && form.positive) || undefined,
      held_out_predictions: ["holdout", "folds"].includes(method) && !search.length && dataset.rows * margins <= MOST_KEPT_PREDICTIONS,
    });
    return { next: `#/jobs/${job.id}` };
  }

  const settingFields = (isCommon) => html`
    <${SchemaFields} schemas=${settingSchemas} names=${settingNames.filter((name) => COMMON.includes(name) === isCommon)} bind=${bindSetting} />`;
  const roleField = (role) =>
    html`<${Select} label=${role} help=${schemas.JobRequest.properties[role].description} none="None" choices=${names} ...${bind(role)} />`;
  return html`
    <${Form} verb="Train" subject="Submitting the job" act=${train}>
      <${Fields}>
        <${Select} label="Label" help="The column to predict." required none="Choose…" choices=${names} value=${form.label}
          onChange=${(label) => change({ label, positive: "", task: "" })} />
        <${Select} label="Task" none=${task ? `From the label: ${task}` : "From the label"} choices=${["classification", "regression"]}
          help=${classes && `The label has ${classes.length} values.`} ...${bind("task")} />
        ${hasTwoClasses && html`<${Select} label="Positive class" none="Default: ${classes[1]}" choices=${classes} ...${bind("positive")} />`}
        <${Select} label="Learner" choices=${Object.entries(LEARNERS).map(([name, [title]]) => [name, title])} ...${bind("learner")} />
        ${form.learner !== "auto" && html`<${Validation} method=${form.method} others=${others} bind=${bind} />`}
        <${Input} label="Name" help="What lists call the job and its model." ...${bind("name")} />
      <//>
      <${Checklist} label="Columns to leave out" names=${features} ...${bind("ignore")} />
      <h3>Settings</h3>
      ${form.learner !== "auto" && html`<p class="faint">To search over a setting, give several numbers with spaces between them, such as 3 6 9.</p>`}
      ${settingFields(true)}
      <${More} title="More settings">${settingFields(false)}<//>
      <${More} title="Weights, groups, times and offsets"><${Fields}>${ROLES.map(roleField)}<//><//>
      <${More} title="The job's place and limits"><${SchemaFields} schemas=${jobSchemas} names=${JOB_FIELDS} bind=${bind} /><//>
    <//>`;
}

const Validation = ({ method, others, bind }) => html`
  <${Select} label="Validation" choices=${VALIDATIONS} ...${bind("method")} />
  ${method === "holdout" && html`<${Input} label="Rows held out, %" type="number" required min="0.001" max="90" step="any" ...${bind("share")} />`}
  ${method === "folds" && html`<${Input} label="Folds" type="number" required min="2" ...${bind("folds")} />`}
  ${method === "dataset" && html`<${Select} label="Validation data" required none="Choose…" choices=${others} ...${bind("validation")} />`}`;

// Returns the label's values, if it has few, and the task that it means by default.
function useLabel(dataset, label) {
  const load = async () => label && get(`/v1/datasets/${dataset.id}/values?${new URLSearchParams({ column: label })}`);
  const { data } = useLoaded(load, { key: label });
  if (!data) return {};
  const classes = data.counts ? Object.keys(data.counts) : undefined;
  const isNumber = ["numeric", "timestamp"].includes(dataset.columns.find((one) => one.name === label).kind);
  if (isNumber) classes?.sort((one, other) => one - other); // an object puts whole numbers first
  return { classes, task: isNumber && classes?.length !== 2 ? "regression" : "classification" };
}
