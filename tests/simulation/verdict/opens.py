"""An open is traded as it was asked, or its result gives a reason that is true."""

from decimal import Decimal

from onceward_services.book.model.state import STEP_MS
from tests.simulation.verdict.history import ABSENT_MS, SWEEP_MS, TRAVEL_MS
from tests.simulation.verdict.signals import (
    OPPOSITE,
    SIGN,
    are_apart,
    is_close,
    is_distance,
    is_partial_close,
    position_of,
    stop_level,
    target_levels,
)
from tests.simulation.verdict.spans import FOREVER, overlaps
from tests.simulation.world import POLICY

NOTHING_SENT = ("duplicate", "expired", "denied", "rejected", "not_placed", "invalid")
PRICE_AGE_MS = 5_000
"""How old a price may be that an entry is sized and checked at."""


def always(history):
    for lot in history.lots.values():
        name, versions = f"{history.name} {lot.id}", {}
        for at, result in history.results(lot.signal):
            if versions.setdefault(result.version, result) != result:
                yield f"contradicted: {name} has two results of version {result.version}"
            yield from (f"contradicted: {name} {lie}" for lie in _lies(history, lot, at, result))
        if lot.entries and not _is_as_asked(history, lot):
            yield f"not as asked: {name} was sent as a {lot.entries[0].kind} {lot.entries[0].quantity}"
        if untraded := [(at, r) for at, r in history.results(lot.signal) if r.status in (*NOTHING_SENT, "cancelled")]:
            at, result = untraded[0]
            if not _stood_against_it(history, lot, at, result):
                yield f"untraded: {name} was {result.status}, {result.reason}, with nothing against it"


def _lies(history, lot, at, result):
    # OANDA refuses an order by creating it and cancelling it in one step.
    has_an_order = any(order.filled or order.ended_ms != order.created_ms for order in lot.entries)
    # A stated limit: no venue bounds how far its reads lag. The find must then be told.
    # Nor does a deadline hold if the venue's clock is set back after it has passed.
    is_revived = any(
        by_ms < 0 and at < step <= order.created_ms
        for step, by_ms in history.facts.clock_steps
        for order in lot.entries
    )
    could_hide = lot.id in history.facts.hidden or is_revived
    found_late = result.status == "not_placed" and could_hide and history.alerts("late_find")
    if result.status in NOTHING_SENT and has_an_order and not found_late:
        yield f"was {result.status}, and has an order"
    if result.filled > sum(fill.quantity for fill in lot.purchases if fill.time_ms <= at):
        yield f"reported a fill of {result.filled}"
    if result.status == "cancelled" and lot.filled:
        yield "was cancelled, and has a fill"
    if result.status == "protected" and not any(stop.created_ms <= at for stop in lot.stops):
        yield "was protected, and had no stop"
    if result.status == "closed" and history.sellable(lot, history.at(at).left(lot)):
        yield f"was closed, and had {history.at(at).left(lot)} left"
    if result.status == "unknown" and result.remaining and not lot.filled and not _owner_grew(history, lot, at):
        yield "has a stop for a position that it never opened"


def _owner_grew(history, lot, at):
    """While an entry is unknown, growth that no fill explains yet is protected as that entry's."""
    return history.owner_held(lot.position, lot.labels[0].at, at) or history.facts.lagged


def _is_as_asked(history, lot):
    signal, entry = lot.signal, lot.entries[0]
    if entry.direction != lot.sign or entry.price != signal.get("price"):
        return False
    if "amount" in signal:
        return entry.quantity == Decimal(signal["amount"])
    if "notional" in signal:
        prices = history.prices(entry.symbol, history.posted(signal) - PRICE_AGE_MS, entry.created_ms)
        sizes = [Decimal(signal["notional"]) / price for price in (*prices, *filter(None, [entry.price]))]
        return any(0 <= size - entry.quantity < history.markets[entry.symbol].step for size in sizes)
    return True  # A size by risk depends on the equity, which the ledger does not keep.


def _stood_against_it(history, lot, at, result):
    signal, posted = lot.signal, history.posted(lot.signal)
    match result.status, result.reason:
        case "duplicate", _:
            return has_a_twin(history, signal)
        case "denied", "superseded":
            return any(history.posted(ender) <= at for ender in (*history.enders(lot), *history.cancels(lot)))
        case (("denied" | "cancelled"), ("halted" | "manage_only")):
            return _was_restricted(history, posted, at)
        case "denied", "foreign_position":
            other_side = signal["symbol"], OPPOSITE[signal["side"]]
            return history.owner_held(other_side, posted - ABSENT_MS, at)
        case "denied", "other_strategy":
            other_side = signal["symbol"], OPPOSITE[signal["side"]]
            return not history.ledger.hedge and history.others_held(lot, other_side, posted - TRAVEL_MS, at)
        case "denied", "margin_not_set":
            return "leverage" in signal and _symbol_was_in_use(history, signal, at)
        case "denied", "stop_wrong_side" | "target_wrong_side":
            return _price_was_past_a_level(history, signal, posted, at) or _passed_a_held_stop(history, lot, at)
        case "denied", "stop_too_far" if not is_distance(signal["stop_loss"]):
            prices = history.prices(signal["symbol"], posted - PRICE_AGE_MS, at)
            return any(abs(stop_level(signal, price) - price) > price / 2 for price in prices)
        case "denied", "unsupported":
            no_leverage = "leverage" in signal and history.sim.profile.name in ("binance", "oanda")
            return no_leverage or (history.traits.spot and (signal["side"] == "short" or "trailing_stop" in signal))
        case "denied", "above_maximum":
            return signal["symbol"] in history.facts.capped
        case "denied", "stop_illegal":
            return history.facts.banded
        case "denied", "stop_past_liquidation":
            return history.is_isolated
        case (("denied" | "rejected"), ("market_closed" | "unknown_symbol")):
            return history.facts.unlisted
        case "denied", "no_stop_slot":
            return slots_were_short(history, signal["symbol"], at)
        case (("denied" | "expired"), "rate_limit") if history.facts.is_crowded:
            return True
        case "expired", _ if at < _earliest_expiry(history, lot):
            return False
        case "expired", "unknown_order" if not history.traits.enforces_deadline:
            # There an entry that never arrived stays unknown until a person says so.
            return any(r.status == "unknown" for other in history.signals for _, r in history.results(other))
        case "expired", _:
            return history.was_hindered(posted - ABSENT_MS, at)
        case "rejected", _:
            return any(r.refusal or r.fault for r in lot.requests) or bool(lot.entries)
        case "not_placed", _:
            return history.was_hindered(posted, at)
        case "denied", "clock" | "banned":
            return history.was_hindered(posted, at)
        case "denied", "resyncing":  # It would be tried again, had it not been told to end.
            keys = (time for name, time in history.facts.new_keys if name == history.name)
            return history.was_told_to_end(lot, at) and any(posted - ABSENT_MS <= time <= at for time in keys)
        case "cancelled", _:
            return _had_cause_to_cancel(history, lot, at, result)
    return False


def _symbol_was_in_use(history, signal, at):
    since = history.posted(signal) - ABSENT_MS
    orders = (
        order for order in history.ledger.orders + history.ledger.conditionals if order.symbol == signal["symbol"]
    )
    had_an_order = any(order.created_ms <= at and (order.ended_ms or FOREVER) >= since for order in orders)
    lots = (lot for lot in history.lots.values() if lot.signal["symbol"] == signal["symbol"] and lot.labels)
    owner_held = any(history.owner_held((signal["symbol"], side), since, at) for side in OPPOSITE)
    return had_an_order or owner_held or any(history.was_unsettled(lot, since) for lot in lots)


def _earliest_expiry(history, lot):
    """A limit entry that is held for its stop waits only as long as a lot may be bare."""
    decided = lot.labels[0].at if lot.labels else FOREVER
    # That counts from before its append, which may have been slow.
    slow_since = (start for start, end in history.facts.downtime if start < decided <= end + TRAVEL_MS)
    held_until = max(history.posted(lot.signal), min([decided, *slow_since])) + POLICY.protect_within_s * 1000
    return min(lot.signal["created_at"] + POLICY.max_signal_age_s * 1000, held_until) - TRAVEL_MS


def has_a_twin(history, signal):
    """Another of its kind was posted within the window, before or after it: partitions overtake each other."""

    def kind(each):
        return (
            position_of(each),
            each.get("action"),
            each.get("percent"),
            each.get("lot"),
            is_close(each) and each.get("amount"),
        )

    if signal.get("allow_repeat") or (is_close(signal) and not is_partial_close(signal)):
        return False
    twins = (other for other in history.signals if other is not signal and kind(other) == kind(signal))
    posts = [at for twin in twins if not are_apart(twin, signal) for at in history.facts.posts[twin["id"]]]
    return any(
        abs(at - own) <= POLICY.dedup_window_s * 1000 for at in posts for own in history.facts.posts[signal["id"]]
    )


def _was_restricted(history, posted, at):
    """By a person, or by onceward for one of its stated causes, and not resumed well before."""
    halts = history.commands("halt", "flatten")
    causes = [command.at for command in halts] + history.alerts("oversold")
    long = (end for start, end in history.facts.downtime if end - start > POLICY.manage_only_after_s * 1000 - SWEEP_MS)
    # It is the resync that finds an outage too long, so a resume before that lifts nothing.
    causes += [time for end in long for time in (end, history.first_read(("positions", "balance"), None, end))]
    # Only a resume of the account itself lifts these.
    own = [command.at for command in halts if command.account] + history.alerts("closed_unprotected")[1:]
    resumes = [command for command in history.commands("resume") if command.at < posted - TRAVEL_MS]
    resumes = [command for command in resumes if not history.was_hindered(command.at, command.at + TRAVEL_MS)]

    def stands(causes, resumes):
        lifted_at = max((command.at for command in resumes), default=0)
        return any(lifted_at <= cause <= at + ABSENT_MS for cause in causes)

    return stands(causes, resumes) or stands(own, [command for command in resumes if command.account])


def _price_was_past_a_level(history, signal, posted, at):
    sign = SIGN[signal["side"]]
    for price in history.prices(signal["symbol"], posted - PRICE_AGE_MS, at):
        if "price" in signal:  # A limit beyond the market fills at the market.
            price = sign * min(sign * price, sign * signal["price"])
        if not is_distance(signal["stop_loss"]) and (price - stop_level(signal, price)) * sign <= 0:
            return True
        if any((target - price) * sign <= 0 for target in target_levels(signal, price)):
            return True
    return False


def _passed_a_held_stop(history, lot, at):
    """A limit entry waits for its stop, whose price was fixed when it was decided."""
    if "price" not in lot.signal or not lot.labels or lot.entries:
        return False
    symbol, decided, sign = lot.signal["symbol"], lot.labels[0].at, lot.sign
    fills = (
        sign * min(sign * price, sign * lot.signal["price"])
        for price in history.prices(symbol, decided - PRICE_AGE_MS, decided)
    )
    stops = [stop_level(lot.signal, fill) for fill in fills]
    return any((price - stop) * sign <= 0 for stop in stops for price in history.prices(symbol, decided, at))


def slots_were_short(history, symbol, at):
    """Each lot needs one for its stop, or more in parts, and on spot one for its target. One is kept for moves."""
    sent = (lot for lot in history.lots.values() if lot.signal["symbol"] == symbol and lot.labels)
    live = [lot for lot in sent if lot.labels[0].at <= at and history.was_unsettled(lot, at - TRAVEL_MS)]
    with_targets = [lot for lot in live if "take_profit" in lot.signal or history.target_moves(lot)]
    needed = len(live) + history.traits.spot * len(with_targets)
    return symbol in history.facts.capped or needed + 2 > history.sim.profile.stop_slots


def _had_cause_to_cancel(history, lot, at, result):
    posted = history.posted(lot.signal)
    if result.reason == "expired":
        # A step of the clock between two owners cannot be told from the time that passed between them.
        if any(posted <= step <= at for step, _ in history.facts.clock_steps) and overlaps(
            posted, at, history.facts.downtime
        ):
            return True
        # A stated limit: timers are not moved for a step of under a second.
        unnoticed = sum(by_ms for step, by_ms in history.facts.clock_steps if step <= at and 0 < by_ms <= STEP_MS)
        return at >= posted + lot.signal.get("expires_in_s", float("inf")) * 1000 - TRAVEL_MS - unnoticed
    if result.reason in ("signal", "flatten"):
        return history.was_told_to_end(lot, at) or any(history.posted(each) <= at for each in history.cancels(lot))
    if result.reason == "foreign_position":  # Beside it, or against it, where the fill would close it.
        return any(history.owner_held((lot.signal["symbol"], side), posted, at) for side in OPPOSITE)
    if result.reason == "shutdown":
        return any(posted <= time <= at for time in history.facts.shutdowns)
    # The venue or the owner ended the entry or its early stop, or the price reached that stop.
    ours = {request.client_id for request in lot.requests if request.operation == "cancel"}
    ended = any(not order.is_open and order.client_id not in ours for order in lot.orders)
    return (
        ended or any(request.refusal or request.fault for request in lot.requests) or _lost_its_stop(history, lot, at)
    )


def _lost_its_stop(history, lot, at):
    return not lot.entries and history.was_hindered(lot.labels[0].at, at)
