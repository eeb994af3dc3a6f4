// The pieces that take input. Each field has a `label`, a `value`, an `onChange` that takes the new value, and any `help`.

import { call } from "./api.js";
import { count } from "./format.js";
import { Alert, Remarks } from "./layout.js";
import { useTask } from "./requests.js";
import { html, useId, useLayoutEffect, useRef, useState } from "./view.js";

const SHOWN_CHOICES = 300;

// The second click of a double click could land on the same button once it is idle again, or on the next page's.
export function ignoreDoubleClick(event) {
  if (event.detail > 1 && event.target.closest("button")) {
    event.preventDefault();
    event.stopPropagation();
  }
}

function Field({ label, help, control }) {
  const id = useId();
  return html`
    <div class="field">
      <label for=${id}>${label}</label>
      ${control({ id, "aria-describedby": help ? `${id}-help` : undefined })}
      ${help && html`<small id="${id}-help">${help.replaceAll("`", "")}</small>`}
    </div>`;
}

export function Input({ label, help, onChange, suggestions, as = "input", ...rest }) {
  const control = (own) => html`
    <${as} ...${own} ...${rest} list=${suggestions && `${own.id}-list`} onInput=${(event) => onChange(event.target.value)} />
    ${suggestions && html`<datalist id="${own.id}-list">${suggestions.map((one) => html`<option value=${one} />`)}</datalist>`}`;
  return html`<${Field} label=${label} help=${help} control=${control} />`;
}

// Each choice is a value, or a value and its text. `none` is the text of the empty choice, if there is one.
export function Select({ label, help, onChange, choices, none, ...rest }) {
  const pairs = [...(none ? [["", none]] : []), ...choices.map((one) => (Array.isArray(one) ? one : [one, one]))];
  const control = (own) => html`
    <select ...${own} ...${rest} onChange=${(event) => onChange(event.target.value)}>
      ${pairs.map(([value, text]) => html`<option key=${value} value=${value}>${text}</option>`)}
    </select>`;
  return html`<${Field} label=${label} help=${help} control=${control} />`;
}

export function FileInput({ label, help, value, onChange }) {
  const input = useRef();
  useLayoutEffect(() => {
    const chosen = new DataTransfer();
    if (value) chosen.items.add(value);
    input.current.files = chosen.files;
  }, [value]);
  const control = (own) =>
    html`<input ...${own} type="file" required ref=${input} onChange=${(event) => onChange(event.target.files[0])} />`;
  return html`<${Field} label=${label} help=${help} control=${control} />`;
}

export const Checkbox = ({ label, value, onChange, ...rest }) => html`
  <label class="choice">
    <input type="checkbox" checked=${Boolean(value)} ...${rest} onChange=${(event) => onChange(event.target.checked)} />${label}
  </label>`;

export const toggle = (list, item, isOn) => [...list.filter((one) => one !== item), ...(isOn ? [item] : [])];

// Its value is a list of the names that are ticked.
export function Checklist({ label, names, value, onChange }) {
  const [filter, setFilter] = useState("");
  const ticked = new Set(value);
  const found = new Set(names.filter((name) => name.toLowerCase().includes(filter.toLowerCase())));
  const box = (name) =>
    html`<${Checkbox} key=${name} label=${name} value=${ticked.has(name)} onChange=${(isOn) => onChange(toggle([...ticked], name, isOn))} />`;
  return html`
    <fieldset>
      <legend>${label}</legend>
      <div class="inline">
        <input type="search" aria-label="Find a column" placeholder="Find a column" value=${filter}
          onInput=${(event) => setFilter(event.target.value)} onKeyDown=${(event) => event.key === "Enter" && event.preventDefault()} />
        <button type="button" onClick=${() => onChange([...new Set([...ticked, ...found])])}>Tick all${filter && " found"}</button>
        <button type="button" onClick=${() => onChange([...ticked].filter((name) => !found.has(name)))}>Untick all${filter && " found"}</button>
        <span class="faint">${count(names.filter((name) => ticked.has(name)).length)} of ${count(names.length)} ticked</span>
      </div>
      <div class="choices">${[...found].slice(0, SHOWN_CHOICES).map(box)}</div>
      ${found.size > SHOWN_CHOICES && html`<small>The first ${SHOWN_CHOICES} are shown. Type part of a name to find others.</small>`}
    </fieldset>`;
}

export const Fields = ({ children }) => html`<div class="fields">${children}</div>`;
export const More = ({ title, children }) => html`<details><summary>${title}</summary>${children}</details>`;

// `act` is the work of `useTask`, and `whenFailed(error)` shows more beneath an error.
export function Form({ verb, subject, act, whenFailed, children }) {
  const [task, start] = useTask(verb);
  function submit(event) {
    event.preventDefault();
    start(act, subject);
  }
  // The button is not disabled, which would lose the focus.
  return html`
    <form onSubmit=${submit}>
      ${children}
      <${Alert} error=${task.error} />
      ${task.error && whenFailed?.(task.error)}
      <button type="submit" aria-disabled=${Boolean(task.isBusy)}>${verb}</button>
      <span aria-live="polite">${task.isBusy && "Working…"}</span>
      <${Remarks} of=${task} />
    </form>`;
}

export function Action({ verb, act }) {
  const [task, start] = useTask(verb);
  return html`
    <button type="button" aria-disabled=${Boolean(task.isBusy)} onClick=${() => start(act)}>${verb}</button>
    ${task.error && html`<${Alert} error=${task.error} />`}
    <${Remarks} of=${task} />`;
}

export function Delete({ kind, item }) {
  async function remove() {
    if (!confirm(`Delete ${item.name ?? item.id}?`)) return null;
    await call("DELETE", `/v1/${kind}/${item.id}`);
    return { next: `#/${kind}` };
  }
  return html`<${Action} verb="Delete" act=${remove} />`;
}

export function Rename({ kind, item, onDone }) {
  const [name, setName] = useState(item.name ?? "");
  const rename = () => call("PATCH", `/v1/${kind}/${item.id}`, { name: name.trim() || null }).then(onDone);
  return html`
    <${More} title="Change the name">
      <${Form} verb="Rename" act=${rename}><${Fields}><${Input} label="New name" value=${name} onChange=${setName} /><//><//>
    <//>`;
}
