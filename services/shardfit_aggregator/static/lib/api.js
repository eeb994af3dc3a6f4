// Calls to the public API. The token lasts until the user signs out or closes the tab.

import { getShared, setShared } from "./shared_state.js";

const TOKEN = "shardfit-token";
const LINE_FEED = 10;
const QUOTE = 34;

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function signOut() {
  sessionStorage.clear();
  location.reload();
}

function askForToken(wasRefused) {
  if (!getShared("sign-in")) {
    let resolve;
    const answered = new Promise((given) => (resolve = given));
    function answer(token) {
      sessionStorage.setItem(TOKEN, token);
      setShared("sign-in", null);
      resolve();
    }
    setShared("sign-in", { wasRefused, answer, answered });
  }
  return getShared("sign-in").answered;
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
  const { detail = `The cluster answered ${response.status}.`, remedies } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail), { status: response.status, remedies });
}

export async function call(method, path, message) {
  const response = await succeed(method, path, message && JSON.stringify(message), message && "application/json");
  return response.status === 204 ? null : response.json();
}

export const get = (path) => call("GET", path);

export const getIfThere = (path) => get(path).catch((error) => (error.status === 404 ? null : Promise.reject(error)));

export async function getAll(path, offset = 0) {
  const items = [];
  while (offset != null) {
    const page = await get(`${path}?limit=1000&offset=${offset}`);
    items.push(...page.items);
    offset = page.next_offset;
  }
  return items;
}

let spec;
export const getSpec = async () => (spec ??= await get("/openapi.json"));

// A list in `query` repeats its parameter.
export async function upload(path, query, file) {
  const pairs = Object.entries(query).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  return (await succeed("POST", `${path}?${new URLSearchParams(pairs)}`, file, "application/octet-stream")).json();
}

// Saves the answer as a file, since a link could not carry the token. Returns the notes that came with it.
export async function download(path, name) {
  const response = await succeed("GET", path);
  save(await response.blob(), name);
  return JSON.parse(response.headers.get("Shardfit-Notes") ?? "[]");
}

// Saves several CSV files as one, with the first one's header.
export async function downloadJoined(paths, name) {
  const pieces = [];
  for (const path of paths) {
    const bytes = new Uint8Array(await (await succeed("GET", path)).arrayBuffer());
    pieces.push(new Blob([pieces.length ? withoutHeader(bytes) : bytes]));
  }
  save(new Blob(pieces), name);
}

function withoutHeader(bytes) {
  let isQuoted = false;
  const end = bytes.findIndex((byte) => {
    isQuoted = isQuoted !== (byte === QUOTE);
    return byte === LINE_FEED && !isQuoted;
  });
  return bytes.subarray(end + 1);
}

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
