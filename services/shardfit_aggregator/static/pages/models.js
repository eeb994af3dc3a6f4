// The list of models, and uploading one.

import { upload } from "../lib/api.js";
import { Fields, FileInput, Form, Input } from "../lib/controls.js";
import { settings, when } from "../lib/format.js";
import { Heading, Link, LiveList, Section, Table } from "../lib/layout.js";
import { useForm } from "../lib/shared_state.js";
import { html } from "../lib/view.js";
import { headline } from "../parts/metrics.js";

const TITLES = ["Model", "Aliases", "Learner", "Data", "Label", "Metric", "Settings", "Made"];

export function ModelsPage() {
  const row = (one) => [
    html`<${Link} kind="models" to=${one} />`,
    one.aliases.join(", "),
    one.learner,
    one.dataset?.name,
    one.task.label.name,
    headline(one),
    settings(one.request?.params),
    when(one.created_at),
  ];
  const list = (items) => html`<${Table} isList titles=${TITLES} rows=${items.map(row)} keys=${items.map((one) => one.id)} />`;
  return html`
    <${Heading}>Models<//>
    <${Section}><${LiveList} path="/v1/models">${list}<//><//>
    <${Section} title="Import a model"><${ImportForm} /><//>`;
}

function ImportForm() {
  const [form, change, bind] = useForm("import");
  async function send() {
    const classes = (form.classes ?? "").split("\n").map((name) => name.trim()).filter(Boolean);
    const query = { name: form.name?.trim() || form.file.name, label: form.label?.trim() || null, classes };
    const model = await upload("/v1/models", query, form.file);
    change({ file: null, name: "", label: "", classes: "" });
    return { next: `#/models/${model.id}` };
  }
  return html`
    <${Form} verb="Import" subject="The import of ${form.file?.name}" act=${send}>
      <${Fields}>
        <${FileInput} label="File" help="A model of shardfit, XGBoost's JSON or UBJSON, or LightGBM's text." ...${bind("file")} />
        <${Input} label="Name" placeholder=${form.file?.name} ...${bind("name")} />
        <${Input} label="Label" help="What an XGBoost or LightGBM model predicts." placeholder="label" ...${bind("label")} />
        <${Input} as="textarea" rows="1" label="Classes" help="The names of its classes 0, 1 and so on. Put one on each line." ...${bind("classes")} />
      <//>
    <//>`;
}
