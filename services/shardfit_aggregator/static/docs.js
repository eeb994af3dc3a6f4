// The API's reference: commands to begin with, and then each call and message from the service's own spec.

import { get, getSpec, hasToken, send } from "./lib/api.js";
import { Fields, Form, Input } from "./lib/controls.js";
import { Heading, Loaded, Section, Table } from "./lib/layout.js";
import { useLoaded } from "./lib/requests.js";
import { Shell } from "./lib/shell.js";
import { html, render, useEffect, useState } from "./lib/view.js";

const SHOWN_CHARACTERS = 20_000;
const EXAMPLE_ID = /\b(data|job|model)-[0-9a-f]{12}\b/g;

const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

// The file has the columns that the spec's examples name, so that those run too.
function listSteps() {
  const url = new URL(".", location).href.slice(0, -1).replaceAll("'", "%27");
  const curl = hasToken() ? 'curl -sS -H "Authorization: Bearer $SHARDFIT_TOKEN"' : "curl -sS";
  const json = "-H 'Content-Type: application/json'";
  return {
    "Make a small file": `URL='${url}'
echo month,carrier,distance,late > flights.csv
for row in $(seq 100); do
  echo "$((row % 12 + 1)),AA,$((row % 7 * 100)),false"
  echo "$((row % 12 + 1)),B6,$((row % 9 * 200)),true"
done >> flights.csv`,
    "Upload it": `DATA=$(${curl} \\
  -H 'Content-Type: application/octet-stream' --data-binary @flights.csv \\
  "$URL/v1/datasets?name=flights.csv" | grep -oE 'data-[0-9a-f]+')`,
    "Train, and wait for the model": `JOB=$(${curl} ${json} \\
  -d '{"dataset": "'$DATA'", "label": "late"}' "$URL/v1/jobs" | grep -oE 'job-[0-9a-f]+')
MODEL=$(${curl} "$URL/v1/jobs/$JOB?wait=60" | grep -oE 'model-[0-9a-f]+')`,
    Predict: `${curl} ${json} \\
  -d '{"rows": [{"month": 7, "carrier": "B6", "distance": 400}]}' "$URL/v1/models/$MODEL/predict"`,
  };
}

const FirstSteps = () => html`
  <${Section} title="Upload, train and predict">
    <p>
      Paste these into a shell, in order.${" "}
      ${hasToken() && html`This cluster has a token, so first run <code>export SHARDFIT_TOKEN=…</code> with yours.`}
    </p>
    ${Object.entries(listSteps()).map(([title, commands]) => html`<h3>${title}</h3><pre>${commands}</pre>`)}
  <//>`;

function typeOf(schema) {
  const choices = schema.anyOf ?? schema.oneOf;
  if (schema.$ref) return html`<a href="#${schema.$ref.split("/").pop()}">${schema.$ref.split("/").pop()}</a>`;
  if (choices) return choices.map((choice, at) => [at ? " or " : "", typeOf(choice)]);
  if (schema.enum || "const" in schema) return (schema.enum ?? [schema.const]).map((one) => JSON.stringify(one)).join(" or ");
  if (schema.items) return ["list of ", typeOf(schema.items)];
  if (typeof schema.additionalProperties === "object") return ["map of ", typeOf(schema.additionalProperties)];
  return schema.format === "binary" ? "file" : (schema.type ?? "any");
}

function FieldsTable({ fields }) {
  const row = ({ name, required, schema, description }) =>
    [html`<code>${name}</code>${required && " (required)"}`, typeOf(schema), description ?? schema.description];
  return html`<${Table} isList titles=${["Name", "Type", "Meaning"]} rows=${fields.map(row)} />`;
}

const contents = (content = {}) =>
  Object.entries(content).map(([type, { schema = {}, example }]) =>
    html`<p>${type}: ${typeOf(schema)}</p>${example != null && html`<pre>${pretty(example)}</pre>`}`);

// Shows its content only once it is open, since there are hundreds.
function Entry({ id, summary, children }) {
  const [wasOpened, setWasOpened] = useState(false);
  return html`<details id=${id} onToggle=${() => setWasOpened(true)}><summary>${summary}</summary>${wasOpened && children}</details>`;
}

// A call that only adds or reads begins with the ids of the newest data set, job and model.
function TryForm({ method, path, about: { parameters = [], requestBody }, newest }) {
  const inputs = parameters.filter((one) => one.in !== "header");
  const isHarmless = method === "GET" || (method === "POST" && !path.endsWith("/cancel"));
  const withIds = (example) => pretty(example ?? "").replace(EXAMPLE_ID, (id, kind) => (isHarmless && newest[kind]) || id);
  const json = requestBody?.content["application/json"];
  const [values, setValues] = useState(Object.fromEntries(inputs.map((one) => [one.name, one.required ? withIds(one.example) : ""])));
  const [[text, setText], [file, setFile], [answer, setAnswer]] = [useState(withIds(json?.example)), useState(), useState()];
  async function act() {
    const query = new URLSearchParams(inputs.filter((one) => one.in === "query" && values[one.name]).map((one) => [one.name, values[one.name]]));
    const url = path.replace(/{(\w+)}/g, (_, name) => encodeURIComponent(values[name]));
    const body = file ? [file, "application/octet-stream"] : json ? [text, "application/json"] : [];
    const response = await send(method, `${url}?${query}`, ...body);
    setAnswer(`${response.status} ${response.statusText}\n${(await response.text()).slice(0, SHOWN_CHARACTERS)}`);
  }
  const field = ({ name, required }) =>
    html`<${Input} label=${name} required=${required} value=${values[name]} onChange=${(value) => setValues({ ...values, [name]: value })} />`;
  return html`
    <${Form} verb="Send ${method} ${path}" act=${act}>
      <${Fields}>${inputs.map(field)}<//>
      ${requestBody?.content["application/octet-stream"] && html`<label>File <input type="file" onChange=${(event) => setFile(event.target.files[0])} /></label>`}
      ${json && html`<${Input} as="textarea" rows="6" label="Body" value=${text} onChange=${setText} />`}
    <//>
    <div role="status">${answer && html`<pre>${answer}</pre>`}</div>`;
}

function Operation({ method, path, about, newest }) {
  const answers = Object.entries(about.responses).filter(([status]) => status.startsWith("2"));
  return html`
    <${Entry} id=${about.operationId} summary=${html`<code>${method} ${path}</code> ${about.summary}`}>
      <p>${about.description}</p>
      ${about.parameters && html`<${FieldsTable} fields=${about.parameters} />`}
      ${about.requestBody && html`<h3>Body</h3>${contents(about.requestBody.content)}`}
      ${answers.map(([status, answer]) => html`<h3>Answer ${status}</h3>${contents(answer.content)}`)}
      <h3>Try it</h3>
      <${TryForm} method=${method} path=${path} about=${about} newest=${newest} />
    <//>`;
}

function message([name, { description, properties = {}, required = [] }]) {
  const fields = Object.entries(properties).map(([key, schema]) => ({ name: key, required: required.includes(key), schema }));
  return html`<${Entry} id=${name} summary=${name}><p>${description}</p><${FieldsTable} fields=${fields} /><//>`;
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  target?.setAttribute("open", "");
  target?.scrollIntoView();
}

function Reference({ spec, newest }) {
  useEffect(openTarget, []);
  const operations = Object.entries(spec.paths)
    .filter(([path]) => !path.startsWith("/internal"))
    .flatMap(([path, byMethod]) => Object.entries(byMethod).map(([method, about]) => ({ method: method.toUpperCase(), path, about })));
  const tags = [...new Set(operations.map(({ about }) => about.tags[0]))].sort();
  const tagged = (tag) => operations.filter(({ about }) => about.tags[0] === tag).map((one) => html`<${Operation} ...${one} newest=${newest} />`);
  return html`
    <${FirstSteps} />
    <p>${spec.info.description}</p>
    ${tags.map((tag) => html`<${Section} title=${tag}>${tagged(tag)}<//>`)}
    <${Section} title="Messages">${Object.entries(spec.components.schemas).map(message)}<//>`;
}

function DocsPage() {
  const findNewest = (kind) => get(`/v1/${kind}?limit=1`).then(({ items }) => items[0]?.id, () => null);
  const loaded = useLoaded(() => Promise.all([getSpec(), ...["datasets", "jobs", "models"].map(findNewest)]));
  const show = ([spec, data, job, model]) => html`<${Reference} spec=${spec} newest=${{ data, job, model }} />`;
  return html`<${Heading}>API<//><${Loaded} of=${loaded}>${show}<//>`;
}

addEventListener("hashchange", openTarget);
render(html`<${Shell} links=${[["./", "Dashboard"]]}><${DocsPage} /><//>`, document.body);
