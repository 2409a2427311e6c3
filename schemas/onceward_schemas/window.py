"""The dedup rule. Faust applies it to its table, and placement again to its book.

Signals do not arrive in the order of their append times: partitions of `signals` overtake each other, and after a crash
Faust reads old records against a table that has seen newer ones. So a claim that has ended is kept for a while, with
the time at which it ended, and each signal is judged against the claims as they stood at its own time.
"""

from collections.abc import MutableMapping
from itertools import islice

from onceward_schemas.message import Millis, Part, plain
from onceward_schemas.routing import Release, Routed
from onceward_schemas.signal import Action, Side

KEEP_MS = 300_000
"""How long an ended claim is kept for late arrivals and replays."""
MAX_CLAIMS = 16
"""For one key. Only a run of deliberate adds, reversals or refused entries reaches it."""


class Claim(Part):
    """An accepted signal's hold on the window, from `appended_at` until `expires_at`."""

    signal_id: str
    appended_at: Millis
    partition: int
    offset: int
    expires_at: Millis
    created_at: Millis = 0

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
    if signal.side is None or signal.action is Action.MOVE_STOP or window_ms <= 0:
        return None
    key = window_key(routed.symbol_key, signal.side)
    if signal.is_full_close:
        _free(claims_by_key, key, routed)
        return None
    claims = claims_by_key.get(key, {})
    if any(claim.signal_id == signal.id for claim in claims.values()):
        return None
    slot = "open " if signal.action is Action.OPEN else f"close:{plain(signal.percent)} "
    if not signal.allow_repeat:
        for name, claim in claims.items():
            if name.startswith(slot) and _covers(claim, routed.appended_at, window_ms):
                return claim.signal_id
    if signal.action is Action.OPEN:
        _free(claims_by_key, window_key(routed.symbol_key, signal.side.opposite), routed)
    if claims:
        del claims_by_key[key]  # Written again below, as the newest key.
    else:
        _drop_idle_keys(claims_by_key, routed.appended_at)
    claims_by_key[key] = _kept(claims, routed.appended_at) | {slot + signal.id: _claim(routed, window_ms)}
    return None


def release(claims_by_key: MutableMapping[str, Claims], release: Release) -> None:
    """Void one signal's claim. It is kept, so that a repost of that signal does not claim the window again."""
    key = window_key(release.symbol_key, release.side)
    claims = claims_by_key.get(key, {})
    voided = {name: claim.ended(0) for name, claim in claims.items() if claim.signal_id == release.signal_id}
    if voided:
        claims_by_key[key] = claims | voided


def _claim(routed: Routed, window_ms: int) -> Claim:
    return Claim(
        signal_id=routed.signal.id,
        appended_at=routed.appended_at,
        partition=routed.partition,
        offset=routed.offset,
        expires_at=routed.appended_at + window_ms,
        created_at=routed.signal.created_at,
    )


def _covers(claim: Claim, at: Millis, window_ms: int) -> bool:
    if at >= claim.appended_at:
        return at < claim.expires_at
    # The claim overtook this signal. One of the two must give way, and the claim's order may have left.
    return not claim.is_void and claim.appended_at - at < window_ms


def _free(claims_by_key: MutableMapping[str, Claims], key: str, close: Routed) -> None:
    claims = claims_by_key.get(key, {})
    freed = {
        name: claim.ended(close.appended_at)
        for name, claim in claims.items()
        if claim.expires_at > close.appended_at and _precedes(claim, close)
    }
    if freed:
        claims_by_key[key] = claims | freed


def _precedes(claim: Claim, close: Routed) -> bool:
    if claim.created_at > close.signal.created_at:
        return False  # A late or reposted close leaves a newer lot open, so a repeat would double it.
    if claim.partition == close.partition and claim.appended_at == close.appended_at:
        return claim.offset <= close.offset  # A whole batch gets one append time.
    return claim.appended_at <= close.appended_at


def _kept(claims: Claims, now: Millis) -> Claims:
    """What is worth keeping, with room for one more."""
    recent = [(name, claim) for name, claim in claims.items() if _is_recent(claim, now)]
    if len(recent) >= MAX_CLAIMS:
        recent.remove(min(recent, key=lambda named: named[1].expires_at))
    return dict(recent)


def _drop_idle_keys(claims_by_key: MutableMapping[str, Claims], now: Millis) -> None:
    """Keys stand in the order of their last claims, so the idle ones come first."""
    for key in list(islice(claims_by_key, 4)):
        if any(_is_recent(claim, now) for claim in claims_by_key[key].values()):
            return
        del claims_by_key[key]


def _is_recent(claim: Claim, now: Millis) -> bool:
    return now < max(claim.appended_at, claim.expires_at) + KEEP_MS
