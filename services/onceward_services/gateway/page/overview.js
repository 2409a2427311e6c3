// What needs a person, the most pressing first, and then what is held.

import { h } from "./dom.js";
import { positionsTable } from "./lists.js";
import { address, badge, button, card, heading, signalLink } from "./parts.js";
import { count, countdown, decimal, length, names, number, seconds, words } from "./words.js";

export function overview(data) {
  const sections = { bare, unknown, configs: config, refusals: refusal, bans: ban, stopped, alerts: alert, pending };
  const items = Object.entries(sections).flatMap(([name, item]) => {
    const { rows, total } = data[name];
    const more = total > rows.length && h("li.more", `and ${number(total - rows.length)} more like these`);
    return [rows.map((row) => item(row, data.freshness)), more];
  });
  const needs = Object.keys(sections).reduce((sum, name) => sum + data[name].total, 0);
  const calm = data.freshness.stale ? "Nothing needed a person when Kafka was last read." : "Nothing needs a person.";
  const all = h("a", { href: address("positions") }, `All ${number(data.positions.total)}`);
  return [
    heading("Overview", null, ["Halt", "Resume", "Flatten"].map(forAll)),
    tiles(data),
    card("Needs a person", needs > 0 && badge(number(needs), "bad"), needs ? h("ul.needs", items) : h("p.calm", calm)),
    card("Positions", data.positions.total > 10 && all, positionsTable(data.positions.rows.slice(0, 10))),
  ];
}

const forAll = (verb) => button(`${verb} all`, { verb: verb.toLowerCase(), all: true });

function tiles({ accounts, states, lots, protected: covered, bare, unknown, waiting }) {
  const tile = (label, value, note, page, tone) =>
    h(`a.tile.${tone || ""}`, { href: page }, h("span", label), h("strong", number(value)), h("small", note));
  const trading = states.trading ?? 0;
  const oldest = (list, age, nothing) => (list.total ? `the oldest for ${length(list.rows[0][age])}` : nothing);
  return h(
    "div.tiles",
    tile("Accounts trading", trading, `of ${number(accounts)}`, address("accounts"), trading < accounts && "warn"),
    tile("Open lots", lots, `${number(covered)} with a confirmed stop`, address("positions")),
    tile("Without a stop", bare.total, oldest(bare, "bare_s", "no lot is bare"), address("positions"), bare.total && "bad"),
    tile("Unknown orders", unknown.total, oldest(unknown, "age_s", "every outcome is known"), address("signals", { status: "unknown" }), unknown.total && "bad"),
    tile("Signals waiting", waiting, "to be sent, or to expire", address("signals", { status: "pending" })),
  );
}

const item = (label, what, detail, clock, action) =>
  h("li", h("div", label), h("div.what", h("strong", what), h("p", detail)), h("div.clock", clock), h("div.actions", action));

const held = (row) => `${row.side} ${decimal(row.quantity)} ${row.symbol}`;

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
    button("Resolve", { verb: "resolve", account: order.account, signal_id: order.signal_id }),
  );

const config = (row, { now }) =>
  item(badge("config refused", "bad"), `The ${row.service} service runs on the old config`, row.detail, `for ${length(Math.max(0, seconds(row.since, now)))}`);

const refusal = (row) =>
  item(badge("signals refused", "warn"), `${row.source ?? "An unknown sender"}: ${words(row.reason)}`, row.detail, count(row.count, "time"));

const ban = (row, { now }) =>
  item(
    badge("ban", "warn"),
    `${row.account ? `The key of ${row.account}` : `The address “${row.egress}”`} may not send to ${row.endpoint.split(" ")[0]}`,
    row.cause,
    h("span", { role: "timer" }, `${countdown(seconds(now, row.until))} left`),
  );

function stopped(row) {
  const canResume = row.count === 1 && ["halted", "manage_only"].includes(row.state);
  const action = canResume
    ? button("Resume", { verb: "resume", account: row.accounts[0] })
    : h("a.button", { href: address("accounts", { state: row.state }) }, "Show");
  return item(badge(row.state), names(row.accounts, row.count), row.detail, row.count > 1 && count(row.count, "account"), action);
}

const alert = (row) =>
  item(badge(row.code, "bad"), [names(row.accounts, row.count), row.subject && `: ${row.subject}`], row.detail);

const pending = (row) =>
  item(badge("not yet obeyed", "info"), names(row.accounts, row.count), `Recorded, and waiting for placement: ${row.text}.`);
