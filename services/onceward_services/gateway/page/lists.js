// The pages that are one list each.

import { h } from "./dom.js";
import {
  accountLink, badge, button, card, choice, empty, field, filters, heading, lastKnown, pager, profit, quiet, side, signalLink, size, table,
} from "./parts.js";
import { count, decimal, length, moment, names, number, sentence, words } from "./words.js";

const STATES = ["trading", "halted", "manage_only", "unreachable", "resyncing", "no_owner"];
const STATUSES = [
  ...["pending", "unknown", "resting", "filled", "protected", "moved", "closed", "cancelled"],
  ...["not_placed", "rejected", "denied", "expired", "duplicate", "invalid"],
];
const UNSETTLED = ["pending", "unknown", "resting", "filled", "protected"];
const OLD_MARK_S = 30;
const TIME = ["Time (UTC)", (row) => moment(row.at), "time"];
const ACCOUNT = ["Account", (row) => accountLink(row.account)];

/** Only where some row has one. */
const strategyColumn = (rows, of) => (rows.some(of) ? [["Strategy", (row) => of(row) ?? "–"]] : []);

export function positionsTable(rows) {
  const resting = (lot) => lot.resting !== "0" && h("small", "+ ", size(lot.resting, lot.symbol), " resting");
  const columns = [
    ACCOUNT,
    ["Symbol", (lot) => [lot.symbol, h("small", signalLink(lot.signal_id, lot.account))]],
    ...strategyColumn(rows, (lot) => lot.strategy ?? lot.source),
    ["Size", (lot) => [side(lot.side), " ", size(lot.quantity, lot.symbol), resting(lot)], "number"],
    ["Entry", (lot) => decimal(lot.price), "number"],
    ["Mark", ({ mark }) => (mark ? [decimal(mark.price), age(mark)] : "–"), "number"],
    ["Unrealised", ({ mark }) => (mark?.unrealised ? [profit(mark.unrealised, mark.currency), age(mark)] : "–"), "number"],
    ["Stop", (lot) => [lot.trailing && quiet("trailing "), decimal(lot.stop_price)], "number"],
    ["Targets", targets, "number"],
    ["State", lotState],
  ];
  return table(columns, rows, "No open lots.");
}

const age = ({ age_s }) => h(`small.${age_s > OLD_MARK_S ? "old" : ""}`, `${length(Math.max(1, age_s))} ago`);

function targets(lot) {
  const prices = lot.targets.map((target) => decimal(target.price)).join(" · ");
  const trouble = { failed: badge("failing", "bad"), pending: quiet("not yet placed"), watched: quiet("watched") }[lot.target_status];
  return trouble ? [prices, " ", trouble] : prices || "–";
}

function lotState(lot) {
  const read = lot.read_s !== null && h(`small.${lot.stale ? "old" : ""}`, `read ${length(Math.max(1, lot.read_s))} ago`);
  return [protection(lot), lot.stale && lastKnown(lot), read];
}

function protection(lot) {
  if (lot.bare_s !== null) return badge(`no stop for ${length(lot.bare_s)}`, "bad");
  if (lot.closing) return badge("closing", "info");
  if (lot.quantity === "0") return badge("resting");
  return lot.stop_price ? badge("protected", lot.stale ? "" : "good") : badge("too small for a stop");
}

export const positions = (data, query) => [
  heading("Positions", "Each fill is a lot with its own stop and targets. Unrealised profit is before fees."),
  filters(field(query, "q", "Account, symbol, strategy or signal", "wide")),
  card(null, null, positionsTable(data.rows), pager("positions", query, data)),
];

function outcome({ status, result, stale }) {
  if (stale && UNSETTLED.includes(status)) return [badge(status, ""), lastKnown({})];
  return [badge(status), result?.reason && quiet(words(result.reason))];
}

export function signals(data, query) {
  const filled = ({ result }) => (result && result.filled !== "0" ? size(result.filled, result.symbol) : "–");
  const columns = [
    TIME,
    ["Signal", (row) => signalLink(row.signal_id, row.account)],
    ACCOUNT,
    ["Action", (row) => [row.action && `${words(row.action)} `, side(row.side)], "tight"],
    ["Symbol", (row) => row.result?.symbol ?? row.symbol],
    ...strategyColumn(data.rows, (row) => row.result?.strategy),
    ["Filled", filled, "number"],
    ["Price", (row) => decimal(row.result?.average_price), "number"],
    ["Status", outcome, "tight"],
  ];
  return [
    heading("Signals", "One row for each signal and account."),
    filters(
      field(query, "q", "Start of a signal id, a symbol, a trace id or a client order id", "wide"),
      field(query, "account", "Account"),
      field(query, "symbol", "Symbol"),
      choice(query, "status", "Any status", STATUSES),
    ),
    card(null, null, table(columns, data.rows, "No signals found."), pager("signals", query, data)),
  ];
}

export function accounts(data, query) {
  const steer = (scope, verbs) => verbs.map((verb) => button(sentence(verb), { verb, ...scope }));
  const verbsOf = ({ state }) => [["halted", "manage_only"].includes(state) ? "resume" : "halt", "flatten"];
  const external = (row) => row.external.length > 0 && `Foreign, and left alone: ${names(row.external.map((each) => each.symbol))}.`;
  const columns = [
    ACCOUNT,
    ["Venue", (row) => row.venue],
    ["State", (row) => (row.conditions.length ? row.conditions : [row]).map(({ state }) => badge(state))],
    ["Lots", (row) => number(row.lots), "number"],
    ["Detail", (row) => quiet(row.conditions.map(({ detail }) => `${detail} `), external(row)), "prose"],
    ["", (row) => h("div.actions", steer({ account: row.account }, verbsOf(row)))],
  ];
  const venues = [
    ["Venue", (venue) => venue],
    ["", (venue) => h("div.actions", steer({ venue }, ["halt", "resume", "flatten"]))],
  ];
  return [
    heading("Accounts", "A halted or manage-only account takes no entries. Its stops and closes go on."),
    filters(field(query, "q", "Account or venue", "wide"), choice(query, "state", "Any state", STATES)),
    card(null, null, table(columns, data.rows, "No accounts found."), pager("accounts", query, data)),
    card("Every account on a venue", null, table(venues, data.venues, "The config has no accounts.")),
  ];
}

export const outages = (data, query) => [
  heading("Outages", "How long each lasted, what differed afterwards, and which orders were sent about it."),
  data.rows.length ? data.rows.map(outage) : card(null, null, empty("There has been no outage.")),
  pager("outages", query, data),
];

function outage(row) {
  const { rows, total } = row.findings;
  const finding = (each) =>
    h("li", each.at && quiet(`${moment(each.at).slice(11)} `), accountLink(each.account), `: ${each.text} `, each.signal_id && signalLink(each.signal_id, each.account));
  const span = row.until ? badge(length(row.length_s)) : badge(`ongoing for ${length(row.length_s)}`, "bad");
  return card(
    [sentence(words(row.cause)), row.endpoint && quiet(` at ${row.endpoint}`)],
    [row.manage_only > 0 && badge(`${number(row.manage_only)} left manage-only`, "warn"), span, quiet(`${moment(row.since)} UTC`)],
    h(
      "div.report",
      h("p", row.detail, " ", quiet(`${count(row.count, "account")}: ${names(row.accounts, row.count)}.`)),
      total ? h("ul", rows.map(finding)) : h("p.quiet", `No difference was found${row.until ? "" : " so far"}, and no order was sent.`),
      total > rows.length && h("p.quiet", `and ${number(total - rows.length)} more: see onceward outages.`),
    ),
  );
}

export function deadLetters(data, query) {
  const columns = [
    TIME,
    ["Reason", (row) => badge(row.reason, "bad")],
    ["Signal", (row) => (row.signal_id ? signalLink(row.signal_id) : quiet("no id"))],
    ["Cause, and the start of the record", (row) => [row.detail, h("pre", row.payload)], "prose"],
    ["Partition : offset", (row) => `${row.partition} : ${row.offset}`, "number"],
  ];
  return [
    heading("Dead letters", "Records that could not be used. Anything that looks like a secret has been taken out."),
    card(null, null, table(columns, data.rows, "No dead letters."), pager("dead-letters", query, data)),
  ];
}

export function instances({ services, partitions }) {
  const lag = (records) => (records === null ? "not known" : count(records, "record"));
  const columns = [
    ["Instance", (row) => h("span.id", row.name), "third"],
    ["Host", (row) => row.host, "fifth"],
    ["Partitions", (row) => row.partitions.map((partition) => h("span.chip", partition)), "third"],
    ["Lag", (row) => lag(row.lag), "number"],
  ];
  const health = ({ state, instances }) => {
    if (!instances.length) return badge("not running", "bad");
    return state === "Stable" ? badge("stable", "good") : badge("rebalancing", "warn");
  };
  const service = (row) =>
    card(sentence(row.service), [quiet(`Lag: ${lag(row.lag)}`), health(row)], table(columns, row.instances, "No instance."));
  const journal = [
    ["Partition", (row) => row.partition],
    ["Owner", (row) => h("span.id", row.owner ?? "–")],
    ["State", (row) => (row.live ? badge("live", "good") : badge(row.left_cleanly ? "shut down" : "silent", "bad"))],
    ["Last heartbeat", (row) => (row.silent_s === null ? "never" : `${length(row.silent_s)} ago`), "number"],
  ];
  return [
    heading("Instances", "The members of each consumer group. Partition N of every topic goes to the same one."),
    services.map(service),
    card("The journal", null, table(journal, partitions)),
  ];
}

export function commands(data, query) {
  const scope = (row) => (row.account ? accountLink(row.account) : row.venue ? `every account on ${row.venue}` : "every account");
  const columns = [
    TIME,
    ["Command", (row) => [badge(row.verb), row.outcome && quiet(`as ${words(row.outcome)}`)], "tight"],
    ["For", (row) => [scope(row), " ", row.signal_id && signalLink(row.signal_id, row.account)]],
    ["By", (row) => row.by, "prose"],
    ["Note", (row) => row.note, "prose"],
  ];
  return [
    heading("Commands", "Every command, from here or from a terminal."),
    card(null, null, table(columns, data.rows, "No command has been given."), pager("commands", query, data)),
  ];
}
