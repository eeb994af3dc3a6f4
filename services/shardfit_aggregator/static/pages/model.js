// One model: what it is, how good it is, what it goes by, and predicting with it.

import { call, download, get, getIfThere } from "../lib/api.js";
import { Action, Delete, Fields, Form, Input, More, Rename } from "../lib/controls.js";
import { count, figure, setting } from "../lib/format.js";
import { Facts, ItemPage, Reference, Remarks, Section } from "../lib/layout.js";
import { useLoaded } from "../lib/requests.js";
import { html, useState } from "../lib/view.js";
import { Importances } from "../parts/explanations.js";
import { Leaderboard, MetricsTable } from "../parts/metrics.js";
import { PredictionForm } from "../parts/prediction.js";
import { Quality } from "../parts/quality.js";
import { ScoringForm, TrainingExplanations } from "../parts/scoring.js";

const CODING = ["coding", "Coding of exports", "coding.json"];
const TREE_EXPORTS = [["xgboost", "XGBoost", "xgboost.json"], ["onnx", "ONNX", "onnx"], ["text", "Trees as text", "txt"], CODING];
const EXPORTS = { gbt: TREE_EXPORTS, forest: TREE_EXPORTS, auto: TREE_EXPORTS, svm: [["libsvm", "LIBSVM", "libsvm"], CODING] };

export function ModelPage({ id }) {
  async function load() {
    const model = await get(`/v1/models/${id}`);
    const [schema, curves, rows] = await Promise.all([
      get(`/v1/models/${model.id}/schema`),
      model.request?.held_out_predictions && !model.task.ranking && getIfThere(`/v1/jobs/${model.job}/curves`),
      model.dataset && get(`/v1/datasets/${model.dataset.id}`).catch(() => null), // the page does not need datasplit
    ]);
    return { ...model, schema, curves, hasRows: Boolean(rows) };
  }
  const loaded = useLoaded(load);
  const show = ({ schema, curves, hasRows, ...model }) => html`
    <${Summary} model=${model} schema=${schema} reload=${loaded.reload} />
    <${Section} title="Score a file or a data set"><${ScoringForm} model=${model} schema=${schema} /><//>
    <${Section} title="Try one row"><${PredictionForm} model=${model} schema=${schema} /><//>
    ${model.metrics && html`
      <${Section} title="Quality">
        <${MetricsTable} metrics=${model.metrics} />
        ${curves
          ? html`<h3>On ${count(curves.rows)} held-out rows</h3><${Quality} curves=${curves} schema=${schema} />`
          : !model.task.ranking && html`<p class="faint">For pictures of its quality, score rows that have a label and that it has not learned from.</p>`}
      <//>`}
    ${model.leaderboard && html`<${Leaderboard} of=${model.leaderboard} />`}
    <${Section} title="What it goes by">
      <${Importances} model=${model} />
      ${hasRows && html`<${TrainingExplanations} model=${model} schema=${schema} />`}
    <//>
    <${Section} title="Settings">
      <${Facts} of=${Object.fromEntries(Object.entries(model.params).map(([name, value]) => [name, value != null && setting(value)]))} />
    <//>
    <${Delete} kind="models" item=${model} />`;
  return html`<${ItemPage} kind="models" id=${id} loaded=${loaded}>${show}<//>`;
}

function Summary({ model, schema, reload }) {
  const [alias, setAlias] = useState("");
  const facts = {
    Learner: model.learner,
    Task: `${model.task.kind} of ${model.task.label.name}`,
    "Positive class": schema.positive,
    Threshold: schema.threshold != null && figure(schema.threshold),
    Data: model.dataset && html`<${Reference} kind="datasets" to=${model.dataset} />, ${count(model.dataset.rows)} rows`,
    Job: model.job && html`<${Reference} kind="jobs" to=${{ id: model.job }} />`,
    Aliases: model.aliases.join(", "),
    Id: model.id,
  };
  const save = (verb, route, ending) =>
    html`<${Action} verb=${verb} act=${async () => ({ notes: await download(`/v1/models/${model.id}/${route}`, `${model.id}.${ending}`) })} />`;
  const point = () => call("PUT", `/v1/aliases/${encodeURIComponent(alias.trim())}`, { model: model.id }).then(reload);
  return html`
    <${Section}>
      <${Facts} of=${facts} />
      <${Remarks} of=${model} />
      <div class="actions">
        ${save("Download model", "file", "json")}
        ${EXPORTS[model.learner]?.map(([to, title, ending]) => save(title, `export?to=${to}`, ending))}
      </div>
      <${Rename} kind="models" item=${model} onDone=${reload} />
      <${More} title="Give it an alias">
        <${Form} verb="Point the alias here" act=${point}>
          <${Fields}><${Input} label="Alias" help="Programs that ask for it get this model from then on." required value=${alias} onChange=${setAlias} /><//>
        <//>
      <//>
    <//>`;
}
