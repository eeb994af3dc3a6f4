// The API's reference, drawn from the service's own spec, with a form to try each call.

import { get, send } from "./api.js";
import { field, form, h, section, table } from "./dom.js";

const SHOWN_CHARACTERS = 20_000;
const spec = await get("/openapi.json");
const pretty = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

function typeOf(schema) {
  const choices = schema.anyOf ?? schema.oneOf;
  if (schema.$ref) return h("a", { href: `#${schema.$ref.split("/").pop()}` }, schema.$ref.split("/").pop());
  if (choices) return choices.map((choice, at) => [at ? " or " : "", typeOf(choice)]);
  if (schema.enum || "const" in schema) return (schema.enum ?? [schema.const]).map((one) => JSON.stringify(one)).join(" or ");
  if (schema.items) return ["list of ", typeOf(schema.items)];
  if (typeof schema.additionalProperties === "object") return ["map of ", typeOf(schema.additionalProperties)];
  return schema.format === "binary" ? "file" : (schema.type ?? "any");
}

const fieldsTable = (fields) =>
  table(["Name", "Type", "Meaning"], fields.map(({ name, required, schema, description }) => [
    [h("code", {}, name), required && " (required)"],
    typeOf(schema),
    description ?? schema.description,
  ]));

const contents = (content = {}) =>
  Object.entries(content).map(([type, { schema = {}, example }]) => [
    h("p", {}, `${type}: `, typeOf(schema)),
    example != null && h("pre", {}, pretty(example)),
  ]);

function tryForm(method, path, { parameters = [], requestBody }) {
  const inputs = parameters.filter((one) => one.in !== "header").map((one) => ({ ...one, input: h("input", { required: one.required }) }));
  const json = requestBody?.content["application/json"];
  const text = json && h("textarea", { rows: 6 }, pretty(json.example));
  const file = requestBody?.content["application/octet-stream"] && h("input", { type: "file" });
  const fields = [h("div", { class: "fields" }, inputs.map((one) => field(one.name, one.input))), file && field("File", file), text && field("Body", text)];
  return form("Send", fields, async () => {
    const query = new URLSearchParams(inputs.filter((one) => one.in === "query" && one.input.value).map((one) => [one.name, one.input.value]));
    const url = path.replace(/{(\w+)}/g, (_, name) => encodeURIComponent(inputs.find((one) => one.name === name).input.value));
    const body = file?.files[0] ? [file.files[0], "application/octet-stream"] : text ? [text.value, "application/json"] : [];
    const response = await send(method, `${url}?${query}`, ...body);
    return h("pre", {}, `${response.status} ${response.statusText}\n${(await response.text()).slice(0, SHOWN_CHARACTERS)}`);
  });
}

function operation([method, path, about]) {
  const answers = Object.entries(about.responses).filter(([status]) => status.startsWith("2"));
  return h("details", { id: about.operationId },
    h("summary", {}, h("code", {}, `${method} ${path}`), ` ${about.summary}`),
    h("p", {}, about.description),
    about.parameters && fieldsTable(about.parameters),
    about.requestBody && [h("h3", {}, "Body"), contents(about.requestBody.content)],
    answers.map(([status, answer]) => [h("h3", {}, `Answer ${status}`), contents(answer.content)]),
    h("h3", {}, "Try it"),
    tryForm(method, path, about),
  );
}

function message([name, { description, properties = {}, required = [] }]) {
  const fields = Object.entries(properties).map(([key, schema]) => ({ name: key, required: required.includes(key), schema }));
  return h("details", { id: name }, h("summary", {}, name), h("p", {}, description), fieldsTable(fields));
}

const operations = Object.entries(spec.paths)
  .filter(([path]) => !path.startsWith("/internal"))
  .flatMap(([path, byMethod]) => Object.entries(byMethod).map(([method, about]) => [method.toUpperCase(), path, about]));
const tags = [...new Set(operations.map(([, , about]) => about.tags[0]))].sort();

document.querySelector("main").append(
  h("h1", {}, `API of shardfit ${spec.info.version}`),
  h("p", {}, spec.info.description),
  ...tags.map((tag) => section(tag, operations.filter(([, , about]) => about.tags[0] === tag).map(operation))),
  section("Messages", Object.entries(spec.components.schemas).map(message)),
);

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  target?.setAttribute("open", "");
  target?.scrollIntoView();
}
addEventListener("hashchange", openTarget);
openTarget();
