// Shows the page that the address names, keeps it fresh, and says so when it is not.

import { confirmCommand } from "./commands.js";
import { h, patch } from "./dom.js";
import { accounts, commands, deadLetters, instances, outages, positions, signals } from "./lists.js";
import { overview } from "./overview.js";
import { address, card, empty } from "./parts.js";
import { rememberPlace, returnToPlace } from "./places.js";
import { ask } from "./server.js";
import { signal } from "./signal.js";
import { trades } from "./trades.js";
import { moment, number, sentence } from "./words.js";

const PAGES = { overview, positions, trades, signals, signal, accounts, outages, "dead-letters": deadLetters, instances, commands };
const REFRESH_MS = 1000;
const SLOWER_MS = { trades: 5000 }; // Its sums cost the gateway more.
const ANSWER_WITHIN_MS = 8000;
const TYPING_MS = 200;
const NOTABLE_BACKLOG = 1000;

const [main, notice, pulse, prefix] = ["main", "#notice", "#pulse", "#prefix"].map((name) => document.querySelector(name));
let turn = 0;
let timer;
let shownAsOf = null;

function route() {
  const [, name, search] = location.hash.match(/^#\/([\w-]*)\??(.*)/) ?? [];
  return [Object.hasOwn(PAGES, name) ? name : "overview", Object.fromEntries(new URLSearchParams(search))];
}

async function refresh() {
  const [mine, [page, query]] = [refreshIn(null), route()];
  try {
    const data = await ask(`${page}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
    if (mine !== turn) return;
    const isFirst = !main.hasChildNodes();
    patch(main, h("main", PAGES[page](data, query)));
    if (isFirst) returnToPlace(main);
    prefix.textContent = `${data.prefix}.*`;
    showFreshness(data.freshness);
  } catch (error) {
    if (mine !== turn) return;
    showFailure(error);
  }
  if (!document.hidden) refreshIn(SLOWER_MS[page] ?? REFRESH_MS);
}

/** An answer to any earlier request is now ignored. */
function refreshIn(ms) {
  clearTimeout(timer);
  if (ms !== null) timer = setTimeout(refresh, ms);
  return ++turn;
}

function showFreshness({ as_of, stale, backlog, down }) {
  shownAsOf = as_of;
  if (stale) say("Stale", "bad", `The gateway has not caught up with Kafka. This is how things stood at ${moment(as_of)} UTC.`);
  else if (down.length) say(down.length > 1 ? `${down.length} services down` : `${sentence(down[0].service)} down`, "bad", down.map(outOfService).join(" "), false);
  else if (backlog < NOTABLE_BACKLOG) say("Live", "good");
  else say("Catching up", "warn", `Signals, outages and dead letters are ${number(backlog)} records behind. The rest is live.`);
}

const outOfService = ({ title, since }) => `${title}${since ? `, since ${moment(since)} UTC` : ""}.`;

function showFailure({ status, message }) {
  if (status === 400 && main.querySelector(".filters")) return say("Not applied", "bad", message);
  if ([400, 404].includes(status)) {
    patch(main, h("main", card(null, null, empty(message))));
    return say("Connected", "");
  }
  const shown = shownAsOf ? ` This is how things stood at ${moment(shownAsOf)} UTC.` : "";
  say("Stale", "bad", (status ? message : "The gateway does not answer.") + shown);
}

function say(state, tone, text = "", isOld = tone === "bad") {
  Object.assign(pulse, { textContent: state, className: `badge ${tone}` });
  if (notice.textContent !== text) Object.assign(notice, { textContent: text, className: tone, hidden: !text });
  document.body.classList.toggle("stale", isOld);
}

function navigate() {
  const section = address(route()[0].replace(/^signal$/, "signals"));
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === section ? "page" : null;
  main.replaceChildren();
  shownAsOf = null;
  refresh();
}

main.addEventListener("input", ({ target }) => {
  const entered = [...new FormData(target.form)].filter(([, value]) => value);
  history.replaceState(null, "", address(route()[0], Object.fromEntries(entered)));
  refreshIn(TYPING_MS);
});
main.addEventListener("click", ({ target }) => target.dataset.command && confirmCommand(JSON.parse(target.dataset.command)));
document.addEventListener("click", ({ target }) => target.closest("a") && rememberPlace(target.closest("a")));
document.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("visibilitychange", () => document.hidden || refresh());
window.addEventListener("hashchange", navigate);
navigate();
