// node tour.js URL CSV: a tour of the API with the types that openapi-typescript generates.

import { readFileSync } from "node:fs";
import createClient from "openapi-fetch";
import type { components, paths } from "./shardfit.js";

const [baseUrl, csv] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl }); // with a token, add headers: { Authorization: "Bearer …" }

function answer<T>({ data, error }: { data?: T; error?: unknown }): T {
  if (data === undefined) throw new Error(JSON.stringify(error));
  return data;
}

async function wait(job: components["schemas"]["Job"]) {
  while (job.state === "queued" || job.state === "running") {
    job = answer(await client.GET("/v1/jobs/{job}", { params: { path: { job: job.id }, query: { wait: 10 } } }));
  }
  return job;
}

const dataset = answer(
  await client.POST("/v1/datasets", {
    params: { query: { name: "rows.csv" } },
    headers: { "Content-Type": "application/octet-stream" },
    body: readFileSync(csv, "utf8"),
    bodySerializer: (text) => text,
  }),
);
const params: components["schemas"]["ForestSettings"] = { n_estimators: 3, max_depth: 4, validation_fraction: 0.2 };
const request = { dataset: dataset.id, label: "churn", learner: "forest", params, held_out_predictions: true } as const;
const job = await wait(answer(await client.POST("/v1/jobs", { body: request })));
const rows = [{ age: 30, income: null, city: "city 3" }];
const reply = answer(await client.POST("/v1/models/{model}/predict", { params: { path: { model: job.model! } }, body: { rows } }));

const ofJob = { params: { path: { job: job.id } } };
answer(await client.PATCH("/v1/jobs/{job}", { ...ofJob, body: { name: "A small forest" } }));
const curves = answer(await client.GET("/v1/jobs/{job}/curves", ofJob));
const file = answer(await client.GET("/v1/models/{model}/file", { params: { path: { model: job.model! } }, parseAs: "text" }));
const uploaded = answer(await client.POST("/v1/models", { body: file, bodySerializer: (text) => text })); // or XGBoost's file
const copy = answer(await client.PATCH("/v1/models/{model}", { params: { path: { model: uploaded.id } }, body: { name: "A copy" } }));
const scoring = { model: copy.id, dataset: dataset.id, analyze: { by: "city" } };
const { output } = await wait(answer(await client.POST("/v1/jobs/scoring", { body: scoring })));
const found = [copy.name, curves.rows, output?.analysis?.segments?.length, output?.drift?.rows];

const store = { params: { path: { name: "typescript" } } };
answer(await client.PUT("/v1/stores/{name}", { ...store, body: { type: "dist_sync" } }));
answer(await client.POST("/v1/stores/{name}/init", { ...store, body: { values: { w: [0, 0] } } }));
answer(await client.POST("/v1/stores/{name}/push", { ...store, body: { values: { w: [1, 2] }, version: 0 } }));
const pulled = answer(await client.POST("/v1/stores/{name}/pull", { ...store, body: { keys: ["w"], min_version: 1 } }));

console.log(JSON.stringify({ model: reply.model, yes: reply.predictions[0].probabilities?.yes, w: pulled.values.w, found }));

// @ts-expect-error: a forest has no learning rate
export const wrong: components["schemas"]["ForestJobRequest"] = { dataset: "", learner: "forest", params: { learning_rate: 1 } };
