// One signal on one account: its result, and its timeline as a waterfall.

import { scatter } from "./chart.js";
import { h } from "./dom.js";
import { positionsTable } from "./lists.js";
import {
  accountLink, address, amount, badge, card, definitions, heading, lastKnown, percent, profit, quiet, resolveButton, side, size, toneOf,
} from "./parts.js";
import { count, decimal, length, moment, number, seconds, words } from "./words.js";

const LONGEST_PAUSE_S = 10;
const TROUBLE = ["unknown", "reject", "alert", "dead_letter", "refused"];

export function signal(data) {
  const { signal_id, account, status, result, lot, waiting, unknown, bars } = data;
  const trace = data.trace_url && h("a.button", { href: data.trace_url, target: "_blank", rel: "noreferrer" }, "Open the trace ↗");
  const resolve = (unknown || lot) && resolveButton(account, (unknown ?? lot).signal_id, unknown);
  const doubted = [lot, waiting, unknown].find((each) => each?.stale);
  const state = doubted ? [badge(status, ""), lastKnown(doubted)] : badge(status);
  return [
    heading([signal_id, state], doubted?.doubt ?? result?.detail, resolve, trace),
    data.accounts.length > 1 && outcomes(data.accounts),
    data.spread && spread(data.spread),
    account && card(null, null, result ? facts(result) : unanswered(data)),
    lot && card("What is left", null, positionsTable([lot])),
    bars.length > 0 && waterfall(bars, data.cut_short),
    data.accounts.length > 1 && others(data),
  ];
}

function facts(result) {
  const known = {
    Account: accountLink(result.account),
    Signal: result.action && [`${words(result.action)} `, side(result.side), ` ${result.symbol}`],
    Strategy: result.strategy,
    Reason: result.reason && words(result.reason),
    Filled: result.average_price && [size(result.filled, result.symbol), ` at ${decimal(result.average_price)}`],
    Slippage: result.slippage_percent && percent(result.slippage_percent),
    Exit: result.exit_price && decimal(result.exit_price),
    Fees: result.fees && [amount(result.fees, result.settle), result.other_fees.map(otherFee)],
    Profit: result.pnl && profit(result.pnl, result.settle),
    Stop: result.stop_price && decimal(result.stop_price),
    Target: result.target_status,
    "Client order id": result.client_order_id && h("code", result.client_order_id),
    "Trace id": result.trace_id && h("code", result.trace_id),
    Meta: result.meta && h("pre", result.meta),
  };
  return definitions(known);
}

const unanswered = ({ account, signal, waiting }) =>
  definitions({ Account: accountLink(account), Signal: signal, Waiting: waiting && `For ${length(waiting.age_s)}. ${waiting.waits_for}` });

function outcomes(accounts) {
  const alike = [...Map.groupBy(accounts, ({ status, reason }) => `${status} ${reason}`).values()].sort((a, b) => b.length - a.length);
  const line = ({ length, 0: { status, reason } }) => h("li", h("strong", number(length)), badge(status), reason && quiet(words(reason)));
  return card(`Outcomes on ${count(accounts.length, "account")}`, null, h("ul.counts", alike.map(line)));
}

const otherFee = ({ amount, asset, rate }) => h("small", `${amount} ${asset} at ${rate}`);

function spread(data) {
  const { fills, lowest, median, highest } = data;
  const [first, last] = [fills[0], fills.at(-1)];
  const known = {
    "Lowest price": decimal(lowest),
    Median: decimal(median),
    "Highest price": decimal(highest),
    Spread: percent(data.percent),
    "First to last": length(seconds(first.at, last.at)),
  };
  const ends = [first, last].map(({ account, at }) => `${account}, ${at.slice(11, 23).replace("Z", "")}`);
  return card(`Fills on ${count(fills.length, "account")}`, null, definitions(known), scatter(data, ends, decimal));
}

function waterfall(bars, isCutShort) {
  const times = [...new Set(bars.flatMap((bar) => [bar.start, bar.end]).map(Date.parse))].sort((a, b) => a - b);
  const [place, isShortened] = scale(times);
  const first = new Date(times[0]).toISOString();
  const row = (bar) => {
    const [from, to, took] = [place(bar.start), place(bar.end), seconds(bar.start, bar.end)];
    const shape = `span.bar.${bar.lane}.${took ? "" : "point"}.${TROUBLE.includes(bar.kind) ? "trouble" : ""}`;
    return h(
      `li.${bar.kind === "result" ? "result" : ""}`,
      h("span.offset", { title: bar.end }, `+${length(seconds(first, bar.end))}`),
      h(`span.lane.${bar.lane}`, bar.lane),
      h("span.text", bar.text),
      h("span.track", h(shape, { style: { left: `${from}%`, width: `${to - from}%` } })),
      h("span.offset", took > 0 && length(took)),
    );
  };
  const note = `From ${moment(first)} UTC.${isShortened ? ` Pauses over ${LONGEST_PAUSE_S} s are drawn shortened.` : ""}`;
  const cut = isCutShort && h("p.empty", "The story is longer than this. onceward explain tells all of it.");
  return card("Timeline", quiet(note), h("ol.waterfall", bars.map(row)), cut);
}

/** Percent along the track. A lot may be held for days, and that must not squeeze its first second to nothing. */
function scale(times) {
  const drawn = new Map();
  let total = 0;
  times.forEach((time, index) => {
    total += Math.min(time - (times[index - 1] ?? time), LONGEST_PAUSE_S * 1000);
    drawn.set(time, total);
  });
  return [(at) => (100 * drawn.get(Date.parse(at))) / (total || 1), total < times.at(-1) - times[0]];
}

function others({ signal_id: id, accounts }) {
  const link = ({ account, status }) =>
    h(`a.badge.${toneOf(status)}`, { href: address("signal", { id, account }) }, `${account || "no account"}: ${words(status)}`);
  return card("Each account", null, h("div.cloud", accounts.map(link)));
}
