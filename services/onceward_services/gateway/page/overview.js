// What needs a person, the most pressing first, and then what is held.

import { h } from "./dom.js";
import { positionsTable } from "./lists.js";
import { address, badge, button, card, empty, heading, resolveButton, signalLink } from "./parts.js";
import { count, countdown, decimal, length, names, number, seconds, sentence, words } from "./words.js";

/** With `only=unknown` or `only=waiting`, just the rows that the tile of that name counts. */
export function overview(data, { only }) {
  if (Object.hasOwn(TILE_LISTS, only)) return tileList(data, only);
  const sections = { services: service, bare, unknown, configs: config, refusals: refusal, bans: ban, stopped, alerts: alert, overdue, pending };
  const items = Object.entries(sections).map(([name, item]) => listed(data[name], item, data.freshness));
  const needs = Object.keys(sections).reduce((sum, name) => sum + data[name].total, 0);
  const calm = data.freshness.stale ? "Nothing needed a person when Kafka was last read." : "Nothing needs a person.";
  const all = h("a", { href: address("positions") }, `All ${number(data.positions.total)}`);
  return [
    heading("Overview", null, ["Halt", "Resume", "Flatten"].map(forAll)),
    tiles(data),
    data.next_step && card("Next step", null, empty(data.next_step)),
    card("Needs a person", needs > 0 && badge(number(needs), "bad"), needs ? h("ul.needs", items) : h("p.calm", calm)),
    card("Positions", data.positions.total > 10 && all, positionsTable(data.positions.rows.slice(0, 10))),
  ];
}

const listed = ({ rows, total }, item, freshness) => [
  rows.map((row) => item(row, freshness)),
  total > rows.length && h("li.more", `and ${number(total - rows.length)} more like these`),
];

function tileList(data, name) {
  const [title, item, nothing] = TILE_LISTS[name];
  const rows = data[name].total ? h("ul.needs", listed(data[name], item)) : empty(nothing);
  return [heading(title, "The oldest first.", h("a.button", { href: address("overview") }, "Overview")), card(null, null, rows)];
}

const forAll = (verb) => button(`${verb} all`, { verb: verb.toLowerCase(), all: true });

function tiles({ accounts, states, lots, protected: covered, stale_lots: doubted, bare, unknown, waiting, services }) {
  const tile = (label, value, note, page, tone) =>
    h(`${page ? "a" : "div"}.tile.${tone || ""}`, { href: page }, h("span", label), h("strong", number(value)), h("small", note));
  const queued = services.rows.reduce((sum, row) => sum + row.in_kafka, 0);
  const trading = states.trading ?? 0;
  const oldest = (list, age, nothing) => (list.total ? `the oldest for ${length(list.rows[0][age])}` : nothing);
  const rowsOf = (list, only) => list.total > 0 && address("overview", { only });
  const lastKnown = doubted > 0 && `${number(doubted)} as last known`;
  return h(
    "div.tiles",
    tile("Accounts trading", trading, `of ${number(accounts)}`, address("accounts"), trading < accounts && "warn"),
    tile("Open lots", lots, [`${number(covered)} with a confirmed stop`, lastKnown && `, ${lastKnown}`], address("positions"), lastKnown && "warn"),
    tile("Without a stop", bare.total, oldest(bare, "bare_s", doubted ? "none that is known of" : "no lot is bare"), address("positions"), bare.total && "bad"),
    tile("Unknown orders", unknown.total, oldest(unknown, "age_s", "every outcome is known"), rowsOf(unknown, "unknown"), unknown.total && "bad"),
    tile("Signals waiting", waiting.total + queued, queued ? `${number(queued)} for a service that is down` : "to be sent, or to expire", rowsOf(waiting, "waiting"), queued && "bad"),
  );
}

/** Known by its label and what it is about, so that a new item above it leaves the focus where it is. */
function item(label, what, detail, clock, action) {
  const title = h("strong", what);
  const parts = [h("div", label), h("div.what", title, h("p", detail)), h("div.clock", clock), h("div.actions", action)];
  return h("li", { "data-key": `${label.textContent}: ${title.textContent}` }, parts);
}

const held = (row) => `${row.side} ${decimal(row.quantity)} ${row.symbol}`;

const service = (row, { now }) =>
  item(badge("service down", "bad"), row.title, `${row.detail} ${row.remedy}`, row.since && `for ${length(Math.max(0, seconds(row.since, now)))}`);

const bare = (lot) =>
  item(
    badge("no stop", "bad"),
    `${lot.account} is ${held(lot)}`,
    ["Signal ", signalLink(lot.signal_id, lot.account), lot.closing ? ". It is being closed." : ". No stop is confirmed."],
    `for ${length(lot.bare_s)}`,
    button("Flatten", { verb: "flatten", account: lot.account }),
  );

const unknown = (order) =>
  item(
    badge("unknown order", "bad"),
    `${order.account}: ${order.leg} for ${held(order)}`,
    ["Signal ", signalLink(order.signal_id, order.account), `. ${order.detail ?? "There has been no reply."}`],
    `for ${length(order.age_s)}`,
    resolveButton(order.account, order.signal_id, order),
  );

const waiting = (signal) =>
  item(
    badge("pending"),
    `${signal.account}: ${[words(signal.action), signal.side, signal.symbol].filter(Boolean).join(" ")}`,
    ["Signal ", signalLink(signal.signal_id, signal.account), `. ${signal.waits_for}`],
    `for ${length(signal.age_s)}`,
  );

const TILE_LISTS = {
  unknown: ["Unknown orders", unknown, "Every outcome is known by now."],
  waiting: ["Signals waiting", waiting, "No signal waits on an account any more."],
};

const config = (row, { now }) =>
  item(badge("config refused", "bad"), `The ${row.service} service runs on the old config`, row.detail, `for ${length(Math.max(0, seconds(row.since, now)))}`);

const refusal = (row) =>
  item(badge("signals refused", "warn"), `${row.source ?? "An unknown sender"}: ${words(row.reason)}`, row.detail, count(row.count, "time"));

const ban = (row, { now }) =>
  item(
    badge("ban", "warn"),
    `${sentence(row.whom)} may not send to ${row.endpoint.split(" ")[0]}`,
    row.cause,
    h("span", { role: "timer" }, `${countdown(seconds(now, row.until))} left`),
  );

const struck = (row) => names(row.accounts, row.count) + (row.venue ? ` on ${row.venue}` : "");

function stopped(row) {
  const canResume = row.count === 1 && ["halted", "manage_only"].includes(row.state);
  const action = canResume
    ? button("Resume", { verb: "resume", account: row.accounts[0] })
    : h("a.button", { href: address("accounts", { state: row.state }) }, "Show");
  return item(badge(row.state), struck(row), row.detail, row.count > 1 && count(row.count, "account"), action);
}

const alert = (row) =>
  item(badge(row.code, "bad"), [struck(row), row.subject && `: ${row.subject}`], row.detail);

const overdue = (row) =>
  item(badge("sweep late", "warn"), struck(row), `${row.doubt} Its lots are shown as last known.`, row.read_s && `read ${length(row.read_s)} ago`);

const pending = (row) =>
  item(badge("not yet obeyed", "info"), names(row.accounts, row.count), `Recorded, and waiting for placement: ${row.text}.`);
