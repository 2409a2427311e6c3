// What was made: over time, by account or strategy, and lot by lot.
import { cumulative } from "./chart.js";
import { h } from "./dom.js";
import {
  accountLink, address, amount, card, choice, empty, field, filters, heading, pager, percent, profit, quiet, side, signalLink, size, table,
} from "./parts.js";
import { decimal, moment, number, sentence, words } from "./words.js";

const PERIODS = { day: "Last 24 hours", week: "Last 7 days", month: "Last 30 days", year: "Last 365 days" };

export function trades(data, query) {
  const { settle, points, sums } = data;
  const { from, by, settle: _, ...selection } = query;
  const day = (name, label) => h("label.day", label, h("input", { type: "date", name, value: query[name] }));
  const file = h("a.button", { href: `api/trades.csv?${new URLSearchParams(selection)}`, download: "trades.csv" }, "Export CSV");
  return [
    heading("Trades", "Realised profit, after fees and with funding. Each currency is added up by itself.", file),
    filters(
      field(query, "account", "Account"),
      field(query, "strategy", "Strategy"),
      choice(query, "period", "All time", Object.keys(PERIODS), (code) => PERIODS[code]),
      day("first_day", "From"),
      day("last_day", "To"),
      data.currencies.length > 1 && choice(query, "settle", `In ${settle}`, data.currencies, (code) => `In ${code}`),
      by && h("input", { type: "hidden", name: "by", value: by }),
    ),
    points.length > 0 && tiles(sums, settle),
    card("Cumulative profit", points.length > 0 && h("strong.total", profit(points.at(-1).pnl, settle)), points.length ? cumulative(points, settle) : empty("No such lot has been closed yet.")),
    data.groups.total > 0 && groups(data, query),
    card("Lots", null, lots(data.rows), pager("trades", query, data)),
  ];
}

function tiles({ net, fees, funding, lots, not_known, slippage_percent }, settle) {
  const tile = (label, value, note) => h("div.tile", h("span", label), h("strong", value), h("small", note));
  return h(
    "div.tiles",
    tile("Net profit", profit(net), `${settle}, after fees and funding`),
    tile("Fees", amount(fees), `${settle} paid`),
    tile("Funding", profit(funding), settle),
    tile("Lots with an exit", number(lots), not_known ? `${number(not_known)} with no known profit, and left out` : "all booked from the venue's fills"),
    tile("Slippage", percent(slippage_percent), "mean, against signal_price"),
  );
}

function groups({ groups: { by, rows, total }, settle }, query) {
  const other = by === "account" ? "strategy" : "account";
  const columns = [
    [sentence(by), ({ key }) => (key ? h("a.plain", { href: address("trades", { ...query, from: null, [by]: key }) }, key) : quiet("none"))],
    ["Lots", (row) => number(row.lots), "number"],
    ["Fees", (row) => amount(row.fees), "number"],
    ["Funding", (row) => profit(row.funding), "number"],
    ["Slippage", (row) => percent(row.slippage_percent), "number"],
    ["Net profit", (row) => profit(row.net, settle), "number"],
  ];
  const aside = [total > rows.length && quiet(`The best and worst of ${number(total)}`), h("a", { href: address("trades", { ...query, by: other }) }, `By ${other}`)];
  return card(`By ${by}`, aside, table(columns, rows));
}

function lots(rows) {
  const rates = (row) => row.other_fees.map((fee) => `${fee.amount} ${fee.asset} at ${fee.rate ?? "no known rate"}`).join(", ");
  const columns = [
    ["Closed (UTC)", (row) => (row.closed_at ? moment(row.closed_at) : "open"), "time"],
    ["Account", (row) => accountLink(row.account)],
    ["Signal", (row) => [signalLink(row.signal_id, row.account), row.strategy && h("small", row.strategy)]],
    ["Lot", (row) => [side(row.side), " ", size(row.size, row.symbol), h("small", row.symbol)], "tight"],
    ["Entry", (row) => [decimal(row.entry_price), row.slippage_percent && h("small", "slipped ", percent(row.slippage_percent))], "number"],
    ["Exit", (row) => [decimal(row.exit_price), row.reason && h("small", words(row.reason))], "number"],
    ["Fees", (row) => [amount(row.fees), rates(row) && h("small", rates(row))], "number"],
    ["Profit", (row) => profit(row.pnl, row.settle), "number"],
  ];
  return table(columns, rows, "No lots found.");
}
