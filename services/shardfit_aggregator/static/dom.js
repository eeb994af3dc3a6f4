// Every string becomes a text node, so nothing that a user typed is ever read as HTML.

export function h(tag, attributes = {}, ...children) {
  const isSvg = tag.startsWith("svg:");
  const node = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag.slice(4)) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return node;
}

export const section = (title, ...children) => h("section", {}, title && h("h2", {}, title), children);
export const link = (kind, id, text = id) => h("a", { href: `#/${kind}/${encodeURIComponent(id)}` }, text);
export const state = (name) => h("span", { class: name }, name);
export const bar = (share, label) => h("progress", { value: share, max: 1, "aria-label": label });
export const when = (time) => new Date(time).toLocaleString();
export const count = (number) => number.toLocaleString("en");
export const figure = (number) =>
  number == null ? "–" : Number.isInteger(number) ? count(number) : String(Number(number.toPrecision(4)));

export function table(titles, rows, whenEmpty = "None.") {
  if (!rows.length) return h("p", { class: "faint" }, whenEmpty);
  const head = h("tr", {}, titles.map((title) => h("th", { scope: "col" }, title)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows.map((row) => h("tr", {}, row.map((cell) => h("td", {}, cell))))));
}

export function facts(byName) {
  const known = Object.entries(byName).filter(([, value]) => value != null && value !== "" && value !== false);
  return h("dl", {}, known.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

export const remarks = ({ notes = [], warnings = [] }) => [
  warnings.map((text) => h("p", { class: "warning" }, `Warning: ${text}`)),
  notes.map((text) => h("p", { class: "faint" }, text)),
];

export const field = (label, control) => h("label", {}, label, control);

export const select = (options, chosen, attributes = {}) =>
  h("select", attributes, options.map(([value, text = value]) => h("option", { value, selected: value === chosen }, text)));

// `act` may return what to show beneath the form.
export function form(verb, children, act) {
  const [button, alert, result] = [h("button", { type: "submit" }, verb), h("p", { role: "alert" }), h("div", { role: "status" })];
  async function submit(event) {
    event.preventDefault();
    if (button.ariaDisabled === "true") return;
    button.ariaDisabled = "true"; // a disabled button would lose the focus
    alert.textContent = "";
    result.textContent = "Working…";
    try {
      result.replaceChildren((await act()) ?? "");
    } catch (error) {
      result.replaceChildren();
      alert.textContent = error.message;
    }
    button.ariaDisabled = "false";
  }
  return h("form", { submit }, children, button, alert, result);
}

export function action(text, act) {
  const alert = h("span", { role: "alert" });
  const click = () => Promise.resolve(act()).catch((error) => (alert.textContent = `${error.message} `));
  return [h("button", { type: "button", click }, text), alert];
}

// Draws again each second while it is on the page, and keeps the focus where it was.
export async function live(draw, isOver = () => false) {
  const [box, alert] = [h("div", {}, await draw()), h("p", { role: "alert" })];
  let drawn = box.innerHTML;
  async function refresh() {
    if (!box.isConnected || isOver()) return;
    try {
      const fresh = h("div", {}, await draw());
      alert.textContent = "";
      if (fresh.innerHTML !== drawn) {
        const focused = box.contains(document.activeElement) && document.activeElement.outerHTML;
        drawn = fresh.innerHTML;
        box.replaceChildren(...fresh.childNodes);
        [...box.querySelectorAll("a, button")].find((one) => one.outerHTML === focused)?.focus({ preventScroll: true });
      }
    } catch (error) {
      alert.textContent = error.message;
    }
    setTimeout(refresh, 1000);
  }
  setTimeout(refresh, 1000);
  return [alert, box];
}
