// Numbers, times and settings as text.

const DIGITS = 4;

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const count = (number) => number?.toLocaleString("en");
export const percent = (share) => (Number.isFinite(share) ? `${(100 * share).toFixed(1)}%` : "–");

export function figure(number) {
  if (!Number.isFinite(number)) return "–";
  if (Number.isInteger(number) || Math.abs(number) >= 10 ** (DIGITS - 1)) return count(Math.round(number));
  return String(Number(number.toPrecision(DIGITS)));
}

export const speed = (rows) =>
  rows ? `${rows.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 })} rows/s` : "–";

export function setting(value) {
  if (typeof value === "number" && !Number.isInteger(value)) return String(Number(value.toPrecision(DIGITS)));
  return typeof value === "string" ? value : JSON.stringify(value);
}

export const settings = (params = {}) =>
  Object.entries(params)
    .filter(([, value]) => value != null)
    .map(([name, value]) => `${name}=${setting(value)}`)
    .join(", ");
