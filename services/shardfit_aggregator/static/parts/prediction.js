// One typed row, its answer, and the reasons for that.

import { call } from "../lib/api.js";
import { Fields, Form, Input } from "../lib/controls.js";
import { figure } from "../lib/format.js";
import { Bar, Facts, Remarks, Table } from "../lib/layout.js";
import { readPairs } from "../lib/schema_fields.js";
import { useForm } from "../lib/shared_state.js";
import { html, useState } from "../lib/view.js";
import { RowContributions } from "./explanations.js";

const SHOWN_CLASSES = 20;
const SUGGESTED_CATEGORIES = 1000;

export function PredictionForm({ model, schema }) {
  const [form, , bind] = useForm(`row ${model.id}`);
  const [answered, setAnswered] = useState();
  const isSparse = schema.indices || schema.inputs.some((input) => input.kind === "hashed");
  const inputs = schema.inputs.filter((input) => input.required);
  const typed = JSON.stringify(form);

  async function predict() {
    setAnswered(null);
    const row = isSparse ? readPairs("Features", form.pairs ?? "") : Object.fromEntries(inputs.map(({ name }, at) => [name, form[at] || null]));
    const ask = (explain) => call("POST", `/v1/models/${model.id}/predict`, { rows: [row], explain });
    // A model that has no SHAP values refuses to explain.
    setAnswered({ typed, reply: await ask(true).catch(() => ask(false)) });
  }

  const field = ({ name, kind, categories }, at) => html`
    <${Input} label=${name} placeholder=${kind === "timestamp" ? "2024-12-31 18:30" : kind} ...${bind(at)}
      suggestions=${kind === "boolean" ? ["true", "false"] : categories?.slice(0, SUGGESTED_CATEGORIES)} />`;
  const pairs = html`
    <${Input} as="textarea" rows="3" label="Features" help="Put one on each line." ...${bind("pairs")}
      placeholder=${schema.indices ? "f1 = 0.5" : "space^name = 1"} />`;
  return html`
    <${Form} verb="Predict" act=${predict}><${Fields}>${isSparse ? pairs : inputs.map(field)}<//><//>
    <div role="status">${answered?.typed === typed && html`<${Answer} reply=${answered.reply} />`}</div>`;
}

function Answer({ reply: { predictions: [answer], unseen, missing, notes } }) {
  const chances = Object.entries(answer.probabilities ?? {}).sort((one, other) => other[1] - one[1]).slice(0, SHOWN_CLASSES);
  const quantiles = Object.entries(answer.quantiles ?? {}).map(([level, value]) => [`Quantile ${level}`, figure(value)]);
  const { contributions } = answer;
  const own = contributions?.find((one) => one.of_class != null && one.of_class === answer.label) ?? contributions?.[contributions.length >> 1];
  const facts = {
    Prediction: answer.label ?? figure(answer.value),
    ...Object.fromEntries(quantiles),
    "Unseen category in": Object.keys(unseen).join(", "),
    Missing: Object.keys(missing).join(", "),
  };
  const row = ([name, chance]) => [name, html`<${Bar} share=${chance} label=${name} /> ${figure(chance)}`];
  return html`
    <div class="pair">
      <div>
        <${Facts} of=${facts} />
        <${Remarks} of=${{ notes: notes.filter((note) => !note.startsWith("Rows with a category")) }} />
        ${chances.length > 0 && html`<${Table} titles=${["Class", "Probability"]} rows=${chances.map(row)} />`}
      </div>
      ${own && html`<${RowContributions} of=${own} />`}
    </div>`;
}
