// Uploading a file, the list of data sets, and the page of one.

import { call, get, upload } from "../lib/api.js";
import { Delete, Fields, FileInput, Form, Input, More } from "../lib/controls.js";
import { count, when } from "../lib/format.js";
import { Facts, Heading, ItemPage, Link, LiveList, Loaded, Remarks, Section, State, Table } from "../lib/layout.js";
import { useLoaded } from "../lib/requests.js";
import { useForm } from "../lib/shared_state.js";
import { html } from "../lib/view.js";
import { useReadingOptions } from "../parts/reading.js";
import { TrainingForm } from "../parts/training_form.js";

const [SAMPLE_ROWS, SAMPLE_COLUMNS, SAMPLE_CHARACTERS] = [5, 100, 80];

export function DatasetsPage() {
  const row = (one) =>
    [html`<${Link} kind="datasets" to=${one} />`, html`<${State} of=${one} />`, count(one.rows), count(one.columns.length), when(one.created_at)];
  const list = (items) =>
    html`<${Table} isList titles=${["Name", "State", "Rows", "Columns", "Made"]} rows=${items.map(row)} keys=${items.map((one) => one.id)} />`;
  return html`
    <${Heading}>Data sets<//>
    <${Section} title="Upload a file"><${UploadForm} /><//>
    <${Section}><${LiveList} path="/v1/datasets">${list}<//><//>`;
}

function UploadForm() {
  const [form, change, bind] = useForm("upload");
  const reading = useReadingOptions("upload");
  async function send() {
    const { kinds = {}, ...options } = await reading.read();
    const kind = Object.entries(kinds).map((pair) => pair.join("="));
    const dataset = await upload("/v1/datasets", { ...options, kind, name: form.name?.trim() || form.file.name }, form.file);
    change({ file: null, name: "" });
    reading.clear();
    return { next: `#/datasets/${dataset.id}` };
  }
  return html`
    <${Form} verb="Upload" subject="The upload of ${form.file?.name}" act=${send} whenFailed=${reading.offer}>
      <${Fields}>
        <${FileInput} label="File" help="CSV, Parquet, Arrow, ORC, xlsx, JSON Lines, LIBSVM or VW." ...${bind("file")} />
        <${Input} label="Name" placeholder=${form.file?.name} ...${bind("name")} />
      <//>
      ${reading.fields}
    <//>`;
}

export function DatasetPage({ id }) {
  const loaded = useLoaded(() => get(`/v1/datasets/${id}`), { isFinal: (dataset) => dataset.state !== "reading" });
  function show(dataset) {
    const { rows, files, columns, where, detail } = dataset;
    const facts = { State: html`<${State} of=${dataset} />`, Rows: count(rows), Columns: count(columns.length), Files: count(files), Condition: where, Id: id };
    return html`
      <${Section}>
        <${Facts} of=${facts} />
        ${detail && html`<p class="failed">${detail}</p>`}
        <${Remarks} of=${dataset} />
      <//>
      ${dataset.state === "ready" && html`
        <${Section} title="The first rows, as they were read">
          <${SampleRows} dataset=${dataset} />
          <${More} title="All columns">
            <${Table} titles=${["Name", "Kind", "Missing"]} rows=${columns.map((one) => [one.name, one.kind, count(one.missing)])} />
          <//>
        <//>
        <${Section} title="Train"><${TrainingForm} dataset=${dataset} /><//>`}
      <${Delete} kind="datasets" item=${dataset} />`;
  }
  return html`<${ItemPage} kind="datasets" id=${id} loaded=${loaded}>${show}<//>`;
}

function SampleRows({ dataset }) {
  const columns = dataset.columns.slice(0, SAMPLE_COLUMNS);
  const request = { start: 0, stop: Math.min(SAMPLE_ROWS, dataset.rows), columns: columns.map((one) => one.name) };
  const loaded = useLoaded(() => call("POST", `/v1/datasets/${dataset.id}/rows`, request));
  const titles = columns.map(({ name, kind }) => html`${name} <small class="below">${kind}</small>`);
  const cell = (batch, { name, kind }, row) => readCell(batch.columns[name], kind, row) ?? html`<span class="faint">missing</span>`;
  const show = (batch) =>
    html`<${Table} titles=${titles} rows=${batch.row_ids.map((_, row) => columns.map((column) => cell(batch, column, row)))} />`;
  return html`<div class="sample"><${Loaded} of=${loaded}>${show}<//></div>`;
}

function readCell(column, kind, row) {
  if (column?.type === "text") {
    const text = column.levels[column.codes[row]];
    return text?.length > SAMPLE_CHARACTERS ? `${text.slice(0, SAMPLE_CHARACTERS)}…` : text;
  }
  if (column?.offsets) return `${count(column.offsets[row + 1] - column.offsets[row])} features`;
  const value = column?.values[row];
  if (value == null) return null;
  if (kind === "boolean") return String(Boolean(value));
  if (kind !== "timestamp") return String(value);
  const time = new Date(1000 * (value + (column.utc_offsets?.[row] ?? 0))); // on the clock of its own zone
  return time.toLocaleString("en-GB", { timeZone: "UTC", dateStyle: "medium", timeStyle: time % 86_400_000 ? "medium" : undefined });
}
