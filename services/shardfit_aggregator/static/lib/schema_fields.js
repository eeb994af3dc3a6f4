// Makes fields from JSON schemas, and reads what was typed into them. An empty field leaves its default to the server.

import { Fields, Input, Select } from "./controls.js";
import { html } from "./view.js";

const NUMBER = /^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$/i;
const DEFAULT = /\s*Default: "?(.*?)"?\.$/;

const optionsOf = (schema) => (schema.anyOf ?? [schema]).filter((one) => one.type !== "null");
const findType = (schema, ...types) => optionsOf(schema).find((one) => types.includes(one.type));
const wordsOf = (option) => (option.type === "boolean" ? ["true", "false"] : (option.enum ?? option.const ?? []));
const linesOf = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const asNumber = (text) => (NUMBER.test(text) ? Number(text) : text);

export function SchemaField({ name, schema, label = name, ...bound }) {
  const { description = "" } = schema;
  const help = description.replace(DEFAULT, "");
  const fallback = schema.default ?? description.match(DEFAULT)?.[1];
  const words = optionsOf(schema).flatMap(wordsOf);
  if (optionsOf(schema).every((option) => wordsOf(option).length)) {
    const none = fallback == null ? "Default" : `Default: ${fallback}`;
    return html`<${Select} label=${label} help=${help} choices=${words} none=${none} ...${bound} />`;
  }
  const many = !findType(schema, "number") && findType(schema, "object", "array");
  if (many) {
    const line = many.type === "object" ? "NAME = VALUE" : many.items.type === "array" ? "NAME, NAME" : "One";
    const placeholder = [`${line} on each line`, ...words].join(", or ");
    return html`<${Input} as="textarea" rows="2" label=${label} help=${help} placeholder=${placeholder} ...${bound} />`;
  }
  return html`<${Input} label=${label} help=${help} placeholder=${fallback} suggestions=${words.length ? words : undefined} ...${bound} />`;
}

export const SchemaFields = ({ schemas, names, bind }) => html`
  <${Fields}>${names.map((name) => html`<${SchemaField} key=${name} name=${name} schema=${schemas[name]} ...${bind(name)} />`)}<//>`;

// Returns the values of the fields that were filled in. What is not of its type stays text, which the server refuses.
export function readFields(schemas, form) {
  const filled = Object.keys(schemas).filter((name) => form[name] && (form[name].trim() || name === "separator"));
  return Object.fromEntries(filled.map((name) => [name, read(name, schemas[name], form[name])]));
}

// Several numbers come back as a list, whether or not the schema takes one.
function read(name, schema, text) {
  if (findType(schema, "boolean")) return text === "true";
  if (optionsOf(schema).flatMap(wordsOf).includes(text.trim())) return text.trim();
  if (findType(schema, "number", "integer")) {
    const numbers = text.trim().split(/,?\s+/).map(asNumber);
    return numbers.length > 1 ? numbers : numbers[0];
  }
  const list = findType(schema, "array");
  if (list) return linesOf(text).map((line) => (list.items.type === "array" ? line.split(/\s*,\s*/) : line));
  return findType(schema, "object") ? readPairs(name, text) : text;
}

export function readPairs(name, text) {
  const pairs = linesOf(text).map((line) => {
    const [, key, value] = line.match(/^(.*?)\s*=\s*([^=]*)$/) ?? [];
    if (!key) throw new Error(`${name}: write “${line}” as NAME = VALUE.`);
    return [key, asNumber(value)];
  });
  return Object.fromEntries(pairs);
}

export const takesList = (schema) => Boolean(findType(schema, "array"));
