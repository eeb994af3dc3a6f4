// The options for reading a file, and the controls that an error offers for them.

import { getSpec } from "../lib/api.js";
import { Fields, More, Select } from "../lib/controls.js";
import { useLoaded } from "../lib/requests.js";
import { SchemaField, SchemaFields, readFields } from "../lib/schema_fields.js";
import { useForm } from "../lib/shared_state.js";
import { html } from "../lib/view.js";

const MEANINGS = new Map([["dmy", "dmy: the day comes first"], ["mdy", "mdy: the month comes first"]]);

const getSchemas = async () => (await getSpec()).components.schemas.ReadOptions.properties;

// Returns the fields of all options, a function that gives the fields that some remedies name, and one that reads them.
export function useReadingOptions(key) {
  const [form, change, bind] = useForm(`reading ${key}`);
  const { data: schemas } = useLoaded(getSchemas);

  function offer({ option, choices }) {
    if (!choices.length) return html`<${SchemaField} name=${option} schema=${schemas[option]} ...${bind(option)} />`;
    const others = option === "kinds" ? (form.kinds ?? "").split("\n").filter((one) => one && !choices.includes(one)) : [];
    const value = choices.find((choice) => (form[option] ?? "").split("\n").includes(choice)) ?? "";
    const choose = (choice) => change({ [option]: [...others, choice].join("\n") });
    const pairs = choices.map((choice) => [choice, MEANINGS.get(choice) ?? choice]);
    return html`<${Select} label=${option} none="Choose…" choices=${pairs} value=${value} onChange=${choose} />`;
  }

  return {
    fields: html`
      <${More} title="Reading options">
        <p class="faint">What you leave empty is worked out from the file.</p>
        ${schemas && html`<${SchemaFields} schemas=${schemas} names=${Object.keys(schemas)} bind=${bind} />`}
      <//>`,
    offer: ({ remedies }) => schemas && remedies?.length > 0 &&
      html`<fieldset><legend>Choose, and try again</legend><${Fields}>${remedies.map(offer)}<//></fieldset>`,
    read: async () => readFields(await getSchemas(), form),
    clear: () => change(Object.fromEntries(Object.keys(form).map((name) => [name, ""]))),
  };
}
