// Numbers, times and codes, as people read them. Times are in UTC, like the logs.

export const number = (value) => value.toLocaleString("en-US");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const words = (code) => (code === "manage_only" ? "manage-only" : code.replaceAll("_", " "));
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);
export const moment = (at) => `${at.slice(0, 10)} ${at.slice(11, 19)}`;
export const seconds = (from, to) => (Date.parse(to) - Date.parse(from)) / 1000;

/** A price or a quantity comes as text, and keeps its digits. */
export const decimal = (text) => text?.replace(/\d+/, (whole) => whole.replace(/\B(?=(\d{3})+$)/g, ",")) ?? "–";

/** To the cent, unless that would leave too little of it. */
export function money(text) {
  const digits = Math.abs(text) >= 1 ? { maximumFractionDigits: 2 } : { maximumFractionDigits: 8, maximumSignificantDigits: 4, roundingPriority: "lessPrecision" };
  return new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, ...digits }).format(text);
}

export const baseOf = (symbol) => symbol.split("/")[0];

export function length(s) {
  if (s < 1) return `${Math.round(s * 1000)} ms`;
  if (s < 10) return `${s.toFixed(1)} s`;
  if (s < 120) return `${Math.round(s)} s`;
  if (s < 7200) return `${Math.round(s / 60)} min`;
  return s < 172800 ? `${(s / 3600).toFixed(1)} h` : `${Math.round(s / 86400)} days`;
}

export function countdown(s) {
  const left = Math.max(0, Math.ceil(s));
  const two = (value) => String(Math.floor(value)).padStart(2, "0");
  return `${left >= 3600 ? `${Math.floor(left / 3600)}:` : ""}${two((left / 60) % 60)}:${two(left % 60)}`;
}

export function names(shown, total = shown.length) {
  const first = shown.slice(0, 5);
  return first.join(", ") + (total > first.length ? ` and ${number(total - first.length)} more` : "");
}
