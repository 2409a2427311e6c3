"""The dedup rule. Faust applies it to its table, and placement again to its book.

Signals do not arrive in the order of their append times: partitions of `signals` overtake each other, and after a crash
Faust reads old records against a table that has seen newer ones. So a claim that has ended is kept for a while, with
the time at which it ended, and each signal is judged against the claims as they stood at its own time.
"""

from collections.abc import MutableMapping
from itertools import islice

from onceward_schemas.message import Millis, Part, plain
from onceward_schemas.precedence import is_older
from onceward_schemas.routing import Release, Routed
from onceward_schemas.scope import UNNAMED, Scope
from onceward_schemas.signal import Action, Side, Signal

KEEP_MS = 300_000
"""How long an ended claim is kept for late arrivals and replays."""
MAX_CLAIMS = 16
"""For one key and strategy. Only a run of deliberate adds, reversals or refused entries reaches it."""
MAX_CLAIMS_IN_ALL = 256
"""For one key, whatever the number of strategies."""


class Claim(Part):
    """An accepted signal's hold on the window, from `appended_at` until `expires_at`."""

    signal_id: str
    appended_at: Millis
    partition: int
    offset: int
    expires_at: Millis
    created_at: Millis = 0
    scope: Scope = UNNAMED
    is_chained: bool = False
    """It is a TradingView strategy's alert."""

    @property
    def is_void(self) -> bool:
        return self.expires_at <= self.appended_at

    def ended(self, at: Millis) -> "Claim":
        return self.model_copy(update={"expires_at": min(self.expires_at, at)})


Claims = dict[str, Claim]
"""For one account, symbol and side. Each is named by its slot and its signal: `open alpha-1`, `close:50 alpha-2`."""


def window_key(symbol_key: str, side: Side) -> str:
    return f"{symbol_key} {side.value}"


def judge(claims_by_key: MutableMapping[str, Claims], routed: Routed, window_ms: int) -> str | None:
    """Return the id of the signal that this one duplicates, or accept it and update the account's claims."""
    signal = routed.signal
    if signal.action not in (Action.OPEN, Action.CLOSE) or window_ms <= 0:
        return None
    if signal.is_full_close:
        free(claims_by_key, routed, signal.sides)
        return None
    # A close that names its lot is the same close with or without a side.
    key = window_key(routed.symbol_key, signal.side) if signal.side and not signal.lot else routed.symbol_key
    claims, slot = claims_by_key.get(key, {}), _slot(signal)
    if any(claim.signal_id == signal.id for claim in claims.values()):
        return None
    rivals = (claim for name, claim in claims.items() if name.startswith(slot) and _is_rival(claim, routed))
    covering = (claim for claim in rivals if _covers(claim, routed.appended_at, window_ms))
    first = None if signal.allow_repeat else next(covering, None)
    if signal.action is Action.OPEN and signal.side and not (first and first.scope == routed.scope):
        free(claims_by_key, routed, (signal.side.opposite,))
    if first:
        return first.signal_id
    if claims:
        del claims_by_key[key]  # Written again below, as the newest key.
    else:
        _drop_idle_keys(claims_by_key, routed.appended_at)
    claims_by_key[key] = _kept(claims, routed) | {slot + signal.id: _claim(routed, window_ms)}
    return None


def release(claims_by_key: MutableMapping[str, Claims], release: Release) -> None:
    """Void one signal's claim. It is kept, so that a repost of that signal does not claim the window again."""
    key = window_key(release.symbol_key, release.side)
    claims = claims_by_key.get(key, {})
    voided = {name: claim.ended(0) for name, claim in claims.items() if claim.signal_id == release.signal_id}
    if voided:
        claims_by_key[key] = claims | voided


def free(claims_by_key: MutableMapping[str, Claims], close: Routed, sides: tuple[Side, ...]) -> None:
    """End the claims of the signals whose lots this one ends."""
    for key in (window_key(close.symbol_key, side) for side in sides):
        claims = claims_by_key.get(key, {})
        freed = {
            name: claim.ended(close.appended_at)
            for name, claim in claims.items()
            if claim.expires_at > close.appended_at and _precedes(claim, close) and _is_within_reach(claim, close)
        }
        if freed:
            claims_by_key[key] = claims | freed


def _is_within_reach(claim: Claim, close: Routed) -> bool:
    return close.signal.lot in (None, claim.signal_id) and not claim.scope.is_apart_from(close.scope)


def _slot(signal: Signal) -> str:
    """The same for the signals that may be each other's duplicates."""
    if signal.action is Action.OPEN:
        return "open "
    size = f"amount={plain(signal.amount)}" if signal.amount else plain(signal.percent)
    return f"close:{size}:{signal.lot!r} " if signal.lot else f"close:{size} "


def _is_rival(claim: Claim, routed: Routed) -> bool:
    if claim.is_chained and routed.step and claim.scope == routed.scope:
        return False  # Their positions tell a repeat from an alert that has come out of order.
    if routed.signal.action is Action.OPEN:
        return not claim.scope.is_another_strategy(routed.scope)
    return not claim.scope.is_apart_from(routed.scope)


def _claim(routed: Routed, window_ms: int) -> Claim:
    return Claim(
        signal_id=routed.signal.id,
        appended_at=routed.appended_at,
        partition=routed.partition,
        offset=routed.offset,
        expires_at=routed.appended_at + window_ms,
        created_at=routed.signal.created_at,
        scope=routed.scope,
        is_chained=routed.step is not None,
    )


def _covers(claim: Claim, at: Millis, window_ms: int) -> bool:
    if at >= claim.appended_at:
        return at < claim.expires_at
    # The claim overtook this signal. One of the two must give way, and the claim's order may have left.
    return not claim.is_void and claim.appended_at - at < window_ms


def _precedes(claim: Claim, close: Routed) -> bool:
    if is_older(close.signal.created_at, claim.created_at):
        return False  # A late or reposted close leaves a newer lot open, so a repeat would double it.
    if claim.partition == close.partition and claim.appended_at == close.appended_at:
        return claim.offset <= close.offset  # A whole batch gets one append time.
    return claim.appended_at <= close.appended_at


def _kept(claims: Claims, routed: Routed) -> Claims:
    """What is worth keeping, with room for this signal's."""
    recent = {name: claim for name, claim in claims.items() if _is_recent(claim, routed.appended_at)}
    scope = routed.scope
    own = [name for name, claim in recent.items() if claim.scope == scope]
    if len(own) >= MAX_CLAIMS or len(recent) >= MAX_CLAIMS_IN_ALL:
        del recent[min(own if len(own) >= MAX_CLAIMS else recent, key=lambda name: recent[name].expires_at)]
    return recent


def _drop_idle_keys(claims_by_key: MutableMapping[str, Claims], now: Millis) -> None:
    """Keys stand in the order of their last claims, so the idle ones come first."""
    for key in list(islice(claims_by_key, 4)):
        if any(_is_recent(claim, now) for claim in claims_by_key[key].values()):
            return
        del claims_by_key[key]


def _is_recent(claim: Claim, now: Millis) -> bool:
    return now < max(claim.appended_at, claim.expires_at) + KEEP_MS
