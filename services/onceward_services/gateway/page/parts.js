// What the pages are made of.

import { h } from "./dom.js";
import { baseOf, decimal, money, number, words } from "./words.js";

const TONES = {
  good: ["protected", "trading", "moved"],
  info: ["resting", "resyncing", "pending"],
  warn: ["filled", "halted", "manage_only", "expired", "denied", "not_placed"],
  bad: ["unknown", "rejected", "invalid", "no_owner", "unreachable"],
};

export const toneOf = (code) => Object.keys(TONES).find((tone) => TONES[tone].includes(code)) ?? "";
export const badge = (code, tone = toneOf(code)) => h(`span.badge.${tone}`, words(code));
export const side = (name) => name && h(`span.side.${name}`, name);
export const quiet = (...text) => h("span.quiet", text);

/** A size is never shown without its unit. */
export const size = (quantity, symbol) => [decimal(quantity), quiet(` ${baseOf(symbol)}`)];

/** Rounded for the eye, with every digit in its title. Null is not known, and never zero. */
export function amount(text, currency, { signed = false } = {}) {
  if (text === null || text === undefined) return quiet("–");
  const tone = signed && Number(text) ? (text > 0 ? "gain" : "loss") : "";
  const figure = h(`data.${tone}`, { value: text, title: `${text} ${currency ?? ""}` }, `${tone === "gain" ? "+" : ""}${money(text)}`);
  return [figure, currency && quiet(` ${currency}`)];
}

export const profit = (text, currency) => amount(text, currency, { signed: true });
export const percent = (text) => (text === null ? quiet("–") : `${Number(text).toFixed(3)}%`);

export function address(page, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  return `#/${page}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export const signalLink = (id, account) => h("a.id", { href: address("signal", { id, account }), title: id }, id);

export const accountLink = (account) =>
  account ? h("a.plain", { href: address("signals", { account }) }, account) : quiet("none");

/** `commands.js` opens the confirmation. */
export const button = (label, command) =>
  h(`button.${command.verb === "flatten" ? "danger" : ""}`, { "data-command": JSON.stringify(command) }, label);

/** With an unknown order, the dialog shows what to look up at the venue. */
export const resolveButton = (account, signal_id, order) => button("Resolve", { verb: "resolve", account, signal_id, order });

export const heading = (title, about, ...actions) =>
  h("div.heading", h("div", h("h1", title), about && h("p", about)), h("div.actions", actions));

export const card = (title, aside, ...content) =>
  h("section.card", { "data-key": typeof title === "string" && title }, title && h("div.title", h("h2", title), h("div", aside)), content);

/** Facts by their names. One with no value is left out. */
export const definitions = (known) =>
  h("dl", Object.entries(known).map(([name, value]) => (value ? h("div", h("dt", name), h("dd", value)) : null)));

export const lastKnown = ({ doubt }) => h("span.badge.warn", { title: doubt }, "last known");

export const empty = (text) => h("p.empty", text);

const IDENTIFYING = ["account", "signal_id", "client_id", "key", "name", "partition", "offset", "opened_at", "verb", "at"];

/** What a row is about, whatever its place in the list. */
export const keyOf = (row) => JSON.stringify(typeof row === "string" ? row : IDENTIFYING.map((name) => row[name]));

/** A column is `[title, cell of a row, class]`. */
export function table(columns, rows, nothing) {
  if (!rows.length) return empty(nothing);
  const head = h("tr", columns.map(([title, , kind = ""]) => h(`th.${kind}`, { scope: "col" }, title)));
  const line = (row) =>
    h("tr", { "data-key": keyOf(row) }, columns.map(([title, cell, kind = ""]) => h(`td.${kind}`, { "data-label": title }, h("div", cell(row)))));
  return h("div.scroll", h("table", h("thead", head), h("tbody", rows.map(line))));
}

export const filters = (...fields) => h("form.filters", { role: "search" }, fields);

export const field = (query, name, label, kind = "") =>
  h(`input.${kind}`, { type: "search", name, value: query[name], placeholder: label, "aria-label": label, maxlength: 200 });

export const choice = (query, name, label, codes, say = words) =>
  h(
    "select",
    { name, "aria-label": label },
    h("option", { value: "" }, label),
    codes.map((code) => h("option", { value: code, selected: query[name] === code }, say(code))),
  );

export function pager(page, query, { older, total }) {
  if (!query.from && older === null) return null;
  return h(
    "div.pager",
    quiet(total === undefined ? "Newest first" : `${number(total)} in all`),
    query.from && h("a.button", { href: address(page, { ...query, from: null }) }, "First page"),
    older !== null && h("a.button", { href: address(page, { ...query, from: older }) }, "Next page"),
  );
}
