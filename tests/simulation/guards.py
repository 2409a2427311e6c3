"""The production code with one rule broken or one guard taken out, to show that the simulation would notice."""

import sys
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

from onceward_schemas.result import Reason
from onceward_schemas.scope import Scope
from onceward_services.book.decide import (
    checks,
    closing,
    conditionals,
    early,
    home,
    partial_close,
    plan,
    protection,
    receive,
    resting,
    slots,
    targets,
)
from onceward_services.book.decide.context import Deny
from onceward_services.book.fold import evidence
from onceward_services.book.model.lot import Lot
from onceward_services.book.model.order import ZERO, State
from onceward_services.book.reconcile import review
from onceward_services.journal.writer import Journal
from onceward_services.placement import shutdown
from onceward_services.placement.owner import PartitionOwner
from onceward_services.venues.binance.usdm import BinanceUsdm
from onceward_services.venues.transport import clock
from onceward_services.venues.transport.polls import Polls


@contextmanager
def without(guard):
    with ExitStack() as stack:
        for owner, name, stand_in in WITHOUT[guard]:
            for holder in _holders(owner, name):
                stack.enter_context(patch.object(holder, name, stand_in))
        yield


def _holders(owner, name):
    """A module that has imported a function by name holds it too."""
    original = getattr(owner, name)
    modules = [module for key, module in sys.modules.items() if key.startswith("onceward_services.")]
    importers = [module for module in modules if callable(original) and vars(module).get(name) is original]
    return dict.fromkeys([owner, *importers])


def _always(value):
    return lambda *_, **__: value


def _awaiting(value):
    async def stand_in(*_):
        return value

    return stand_in


def _deny(*_):
    raise Deny(Reason.HALTED, "For no reason.")


def _end_only_by_reversal(book, routed, side, detail, end=receive._end):
    return [] if routed.signal.is_full_close else end(book, routed, side, detail)


def _cut_whole_lots(plan, book, signal_state, cut=partial_close.decide_partial_close):
    events = cut(plan, book, signal_state)
    return [e.model_copy(update={"quantity": book.lot(e.lot).open}) if e.kind == "cut" else e for e in events]


def _no_close_is_on_its_way(plan, book, lot):
    return all(order.state is not State.SENT for order in lot.exits.values())


def _unpinned(self, deadline):
    return {"timestamp": self.caller.now(), "recvWindow": 60_000}


def _first_wherever_taken(context, book, *_, **__):
    return context.traits.takes_early_stop and book.early_stop_refused_at is None


def _early_beside_anyone(book, lot):
    return lot.early and not lot.entry.settled


def _of_use_beside_anyone(book, lot, stop):
    return lot.entry.in_doubt and not lot.entered


def _ignoring_the_early_stop(plan, book, lot, reason_to_cancel=resting._reason_to_cancel):
    return reason_to_cancel(plan, book, replace(lot, early_stop_ended=False))


WITHOUT = {
    # The trading rules.
    "opens": [(checks, "check_signal", _deny)],
    "full-closes": [(receive, "_end", _end_only_by_reversal)],
    "partial-close-share": [(partial_close, "decide_partial_close", _cut_whole_lots)],
    "unknown-close-wait": [(closing, "_nothing_else_is_selling", _no_close_is_on_its_way)],
    "look-at-the-stop": [(closing, "_exits_still_stand", _always(True))],
    # Once, and Answered.
    "offset-check": [(Journal, "_check_offsets", _awaiting(None))],
    "pinned-deadline": [(BinanceUsdm, "_pin", _unpinned)],
    "window-check": [(receive, "duplicate_of", _always(None))],
    "wait-before-not-placed": [(review, "waited_long_enough", _always(True))],
    "stale-correction-check": [(review, "is_stale", _always(False))],
    "close-of-a-late-find": [(receive, "_end_if_found", _always([]))],
    "forgotten-repost-check": [(receive, "may_be_forgotten", _always(False))],
    # The stop goes first.
    "stop-first": [(early, "goes_first", _always(False))],
    "early-stop-only-from-flat": [(early, "goes_first", _first_wherever_taken)],
    "early-stop-makes-way": [
        (early, "stands_early", _early_beside_anyone),
        (protection, "_is_still_of_use", _of_use_beside_anyone),
    ],
    "held-limit-entry": [(resting, "_is_looked_after", _always(True))],
    "early-stop-cancels-entry": [(resting, "_reason_to_cancel", _ignoring_the_early_stop)],
    "entry-takes-its-stop": [(protection, "_is_still_of_use", _always(True))],
    "last-shutdown": [(shutdown, "has_successor", _awaiting(True))],
    # Only ours.
    "same-stop-id": [(conditionals, "_may_stand_unseen", _always(False))],
    "untouched-trigger": [(conditionals, "_may_send_again", _always(True))],
    "close-waits-for-stop": [(closing, "_has_made_way", _always(True))],
    "watched-targets": [(targets, "changes_to_watching", _always([]))],
    "oversold-alert": [(Lot, "sold_too_much", ZERO)],
    "home-check": [(home, "lots_elsewhere", _always([]))],
    "strategies-apart": [(Scope, "is_apart_from", _always(False))],
    # Following entries, and time.
    "reconciler-stand-in": [(plan, "_stand_in_for_the_reconciler", _always(None))],
    "polling-budget": [(Polls, "has_room", True), (Polls, "every_ms", _always(2_000)), (Polls, "count", _always(None))],
    "clock-steps": [(clock, "STEP_MS", float("inf"))],
    "broker-clock": [(PartitionOwner, "broker_ms", _always(None))],
    # What the venue really has and allows.
    "stop-read-back": [(evidence, "is_altered", _always(False))],
    "split-orders": [(Lot, "parts_of", lambda lot, quantity: [quantity])],
    "stop-slots": [(slots, "check_slots", _always(None)), (slots, "targets_without_a_slot", _always(()))],
    "price-band": [(checks, "is_in_band", _always(True))],
    "liquidation-check": [(checks, "check_leverage", _always(None))],
}
