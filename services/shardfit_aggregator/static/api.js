// Calls to the public API. The token lasts as long as the tab.

import { field, form, h } from "./dom.js";

const TOKEN = "shardfit-token";
let asking = null;

function askForToken(wasRefused) {
  asking ??= new Promise((resolve) => {
    const input = h("input", { type: "password", required: true, pattern: "[ -~]+", autocomplete: "current-password" });
    const content = form("Sign in", [field("Token", input), wasRefused && h("p", { role: "alert" }, "That token was refused.")], () => {
      sessionStorage.setItem(TOKEN, input.value.trim());
      dialog.close();
    });
    function close() {
      dialog.remove();
      asking = null;
      resolve();
    }
    const advice = h("p", {}, "This cluster needs its SHARDFIT_TOKEN.");
    const dialog = document.body.appendChild(h("dialog", { "aria-label": "Sign in", close }, advice, content));
    dialog.showModal();
  });
  return asking;
}

export async function send(method, path, body, type) {
  for (;;) {
    const token = sessionStorage.getItem(TOKEN);
    const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(type && { "Content-Type": type }) };
    const response = await fetch(`.${path}`, { method, headers, body }).catch(() => {
      throw new Error("The cluster does not answer.");
    });
    const onlyPredicts = response.status === 403 && token && method === "GET";
    if (response.status !== 401 && !onlyPredicts) return response;
    if (token === sessionStorage.getItem(TOKEN)) await askForToken(Boolean(token));
  }
}

async function succeed(...request) {
  const response = await send(...request);
  if (response.ok) return response;
  throw new Error((await response.json().catch(() => ({}))).detail ?? `The cluster answered ${response.status}.`);
}

export async function call(method, path, message) {
  const response = await succeed(method, path, message && JSON.stringify(message), message && "application/json");
  return response.status === 204 ? null : response.json();
}

export const get = (path) => call("GET", path);
export const upload = async (path, file) => (await succeed("POST", path, file, "application/octet-stream")).json();

export async function getAll(path, offset = 0) {
  const items = [];
  while (offset != null) {
    const page = await get(`${path}?limit=1000&offset=${offset}`);
    items.push(...page.items);
    offset = page.next_offset;
  }
  return items;
}

// A link could not carry the token.
export async function download(path, name) {
  const response = await succeed("GET", path);
  const href = URL.createObjectURL(await response.blob());
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
  const notes = JSON.parse(response.headers.get("Shardfit-Notes") ?? "[]");
  if (notes.length) alert(notes.join("\n"));
}

export async function remove(kind, id) {
  if (!confirm(`Delete ${id}?`)) return;
  await call("DELETE", `/v1/${kind}/${id}`);
  location.hash = `#/${kind}`;
}
