// The pieces that show things.

import { get, getIfThere } from "./api.js";
import { count } from "./format.js";
import { never, useLoaded } from "./requests.js";
import { html, useEffect, useLayoutEffect, useRef, useState } from "./view.js";

const PAGE_ITEMS = 50;

export function Heading({ children }) {
  const heading = useRef();
  useLayoutEffect(() => {
    if (!document.querySelector("dialog")) heading.current.focus({ preventScroll: true });
  }, []);
  useEffect(() => void (document.title = `${heading.current.textContent} · shardfit`));
  return html`<h1 tabindex="-1" ref=${heading}>${children}</h1>`;
}

export const Section = ({ title, children }) =>
  html`<section aria-label=${title}>${title && html`<h2>${title}</h2>`}${children}</section>`;

export const Alert = ({ error }) => html`<p role="alert">${error?.message}</p>`;
export const State = ({ of }) => html`<span class=${of.state}>${of.state}</span>`;
export const Bar = ({ share, label }) => html`<progress value=${share} max="1" aria-label=${label} />`;
export const Link = ({ kind, to }) => html`<a href="#/${kind}/${to.id}">${to.name ?? to.id}</a>`;

// A link to something that may have been deleted.
export function Reference({ kind, to }) {
  const { data } = useLoaded(() => getIfThere(`/v1/${kind}/${to.id}`), { key: to.id });
  if (data) return html`<${Link} kind=${kind} to=${data} />`;
  return html`<span>${to.name ?? to.id}${data === null && " (deleted)"}</span>`;
}

export const Remarks = ({ of: { notes = [], warnings = [] } }) => [
  warnings.map((text) => html`<p class="warning">Warning: ${text}</p>`),
  notes.map((text) => html`<p class="faint">${text}</p>`),
];

export function Facts({ of }) {
  const known = Object.entries(of).filter(([, value]) => value != null && value !== "" && value !== false);
  return html`<dl>${known.map(([name, value]) => html`<div key=${name}><dt>${name}</dt><dd>${value}</dd></div>`)}</dl>`;
}

// On a narrow screen a list's rows become cards. Any other table scrolls sideways.
export function Table({ titles, rows, keys = [], isList, whenEmpty = "None." }) {
  if (!rows.length) return html`<p class="faint">${whenEmpty}</p>`;
  const cells = (row) => row.map((cell, at) => html`<td data-title=${titles[at]}>${cell || cell === 0 ? cell : null}</td>`);
  return html`
    <div class=${isList ? "list" : "scrolls"}>
      <table>
        <thead><tr>${titles.map((title) => html`<th scope="col">${title}</th>`)}</tr></thead>
        <tbody>${rows.map((row, at) => html`<tr key=${keys[at] ?? at}>${cells(row)}</tr>`)}</tbody>
      </table>
    </div>`;
}

// Shows `children(data)` once it is there, beneath any error.
export function Loaded({ of: { data, error }, children }) {
  const content = data === undefined ? !error && html`<p class="faint">Loading…</p>` : children(data);
  return html`<${Alert} error=${error} />${content}`;
}

// The page of one data set, job or model.
export function ItemPage({ kind, id, loaded, children }) {
  const gone = html`<p role="alert">It has been deleted, or never existed. <a href="#/${kind}">See the others</a>.</p>`;
  return html`
    <${Heading}>${loaded.data?.name ?? id}<//>
    ${loaded.error?.status === 404 ? gone : html`<${Loaded} of=${loaded}>${children}<//>`}`;
}

// Shows `children(items)` for the newest items of a list, and keeps them up to date.
export function LiveList({ path, children }) {
  const [offset, setOffset] = useState(0);
  const loaded = useLoaded(() => get(`${path}?limit=${PAGE_ITEMS}&offset=${offset}`), { key: offset, isFinal: never });
  const next = loaded.data?.next_offset;
  return html`
    <${Loaded} of=${loaded}>${({ items }) => children(items)}<//>
    ${(offset > 0 || next) && html`
      <p>
        <button type="button" aria-disabled=${!offset} onClick=${() => setOffset(Math.max(offset - PAGE_ITEMS, 0))}>Newer</button>
        <button type="button" aria-disabled=${!next} onClick=${() => setOffset(next ?? offset)}>Older</button>
        <span class="faint">From number ${count(offset + 1)}</span>
      </p>`}`;
}
