// Halt, resume, flatten and resolve: the confirmation, the request, and its receipt.

import { h } from "./dom.js";
import { definitions, size } from "./parts.js";
import { ask } from "./server.js";
import { names, sentence, words } from "./words.js";

const RECEIPT_FOR_MS = 8000;
const ASK_AGAIN_MS = 1000;
const EFFECTS = {
  halt: "No entries are taken until it is resumed, and resting entries are cancelled. Stops and closes go on.",
  resume: "Entries are taken again.",
  flatten: "This halts, and then closes every lot of ours at the market. It cannot be undone.",
  resolve: "Look at the venue's own pages first. Your word is taken as fact.",
};
const DONE = { halt: "Halted", resume: "Resumed", flatten: "Halted and flattened", resolve: "Resolved on" };
const OUTCOMES = {
  filled: "The unknown order filled",
  not_placed: "The unknown order does not exist",
  gone: "The lot no longer exists",
};

const dialog = document.querySelector("dialog");
const receipt = document.querySelector("#receipt");
let fading;

export function confirmCommand({ order, ...command }) {
  const { verb, account, venue, signal_id } = command;
  const scope = account ?? (venue ? `every account on ${venue}` : "every account");
  const input = (label, attributes) => h("label", label, h("input", { autocomplete: "off", ...attributes }));
  const outcome = ([value, label]) => h("label.option", h("input", { type: "radio", name: "outcome", value, required: true }), label);
  const form = h(
    "form",
    h("h2", { id: "question" }, `${sentence(verb)} ${signal_id ? `${signal_id} on ` : ""}${scope}?`),
    h("p.quiet", EFFECTS[verb]),
    order && toLookUp(order),
    verb === "resolve" && [
      h("div", Object.entries(OUTCOMES).map(outcome)),
      h("div.pair", input("Average price", { name: "price" }), input("Amount, if not all", { name: "filled" })),
    ],
    input("Your name", { name: "by", required: true, maxlength: 200, value: localStorage.getItem("name") }),
    input("Note, for the journal", { name: "note", maxlength: 500 }),
    h("p.problem", { role: "alert", hidden: true }),
    h("div.actions", h("button", { type: "button" }, "Cancel"), h(`button.primary.${verb === "flatten" ? "danger" : ""}`, sentence(verb))),
  );
  form.querySelector("[type=button]").addEventListener("click", () => dialog.close());
  form.addEventListener("submit", () => give(command, form));
  dialog.replaceChildren(form);
  dialog.showModal();
}

const toLookUp = ({ client_id, leg, symbol, side, quantity }) =>
  definitions({ "Client order id": h("code", client_id), Symbol: symbol, Order: [`${leg} for ${side} `, size(quantity, symbol)] });

async function give(command, form) {
  const entered = Object.fromEntries([...new FormData(form)].filter(([, value]) => value.trim()));
  const [submit, problem] = [form.querySelector(".primary"), form.querySelector(".problem")];
  localStorage.setItem("name", entered.by ?? "");
  submit.disabled = problem.hidden = true;
  try {
    follow(await ask("commands", { method: "POST", body: JSON.stringify({ ...command, ...entered }) }));
    if (form.isConnected) dialog.close();
  } catch (error) {
    problem.textContent = error.status ? error.message : "The gateway did not answer, so this may or may not be recorded. Give it again.";
    submit.disabled = problem.hidden = false;
    if (!form.isConnected || !dialog.open) tell(problem.textContent, false);
  }
}

/** A receipt for what is not done is asked for again, so that it says only what is still true. */
function follow(latest, doubt = "") {
  const [text, isDone] = outcomeOf(latest);
  tell(text + doubt, isDone);
  if (isDone) return;
  const mine = (fading = setTimeout(async () => {
    const newer = await ask(`receipt?offset=${latest.offset}`).catch(() => null);
    const isCurrent = newer && !newer.freshness.stale;
    if (fading === mine && !receipt.hidden) follow(isCurrent ? newer : latest, isCurrent ? "" : " That is the last that was known.");
  }, ASK_AGAIN_MS));
}

function outcomeOf({ command, obeyed, pending, not_flat, still_halted, result }) {
  const done = obeyed.filter((account) => !not_flat.includes(account) && !still_halted.includes(account));
  const parts = [
    done.length && `${DONE[command.verb]} ${names(done)}.`,
    result && `The signal is ${words(result.status)}.`,
    not_flat.length && `Still closing: ${names(not_flat)}.`,
    still_halted.length && `Still halted, each by a halt of its own: ${names(still_halted)}.`,
    pending.length && `The ${command.verb} is recorded, but not yet obeyed for ${names(pending)}.`,
  ];
  return [parts.filter(Boolean).join(" "), !pending.length && !not_flat.length];
}

function tell(text, isDone) {
  Object.assign(receipt, { textContent: text, className: isDone ? "good" : "warn", hidden: false });
  clearTimeout(fading);
  fading = isDone ? setTimeout(() => (receipt.hidden = true), RECEIPT_FOR_MS) : null;
}

receipt.addEventListener("click", () => (receipt.hidden = true));
