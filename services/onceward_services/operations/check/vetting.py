"""The tests that one account is put through."""

from collections.abc import Awaitable, Callable
from typing import Literal

from onceward_schemas.message import Part, plain
from onceward_schemas.symbols import symbol_key
from onceward_schemas.units import Unit
from onceward_schemas.venue import Margin
from onceward_services.book.decide.alerts import SKEW_MS
from onceward_services.book.decide.margin import wish_of
from onceward_services.book.model.priority import Priority
from onceward_services.book.model.state import FLAT
from onceward_services.operations.check.guarantees import guarantees
from onceward_services.venues.adapter import Adapter, ReadFailed, SetsMargin, Unlisted
from onceward_services.venues.transport.session import VenueSession

Verdict = Literal["ok", "note", "refused"]
MOST_POSITIONS = 10


class Finding(Part):
    test: str
    verdict: Verdict
    detail: str


class Vetting(Part):
    account: str
    venue: str
    refused: bool
    findings: tuple[Finding, ...]
    guarantees: dict[str, str]
    """None are given to an account that is refused."""


async def vet(session: VenueSession) -> Vetting:
    findings: list[Finding] = []
    for name, test in TESTS.items():
        try:
            verdict, detail = await test(session, session.at(Priority.SWEEP))
        except (ReadFailed, Unlisted) as failure:
            verdict, detail = "refused", str(failure)
        findings.append(Finding(test=name, verdict=verdict, detail=detail))
        if verdict == "refused" and name in ("clock", "key"):
            break  # Every other test would fail for the same cause, and repeated failures earn a ban.
    refused = any(finding.verdict == "refused" for finding in findings)
    return Vetting(
        account=session.account.name,
        venue=session.account.venue,
        refused=refused,
        findings=tuple(findings),
        guarantees={} if refused else guarantees(session.endpoint.kind.traits, session.account.policy),
    )


async def _clock(session: VenueSession, venue: Adapter) -> tuple[Verdict, str]:
    if session.endpoint.markets is None:
        await session.endpoint.read_markets(venue)
    if abs(skew := session.endpoint.clock.skew_ms) <= SKEW_MS:
        return "ok", f"This machine is within {SKEW_MS / 1000:g} s of the venue."
    where = "behind" if skew > 0 else "ahead of"
    return "note", f"This machine is {abs(skew) / 1000:.1f} s {where} the venue. Requests allow for it."


async def _key(_: VenueSession, venue: Adapter) -> tuple[Verdict, str]:
    return "ok", f"Accepted. Equity is {plain(await venue.equity(None))}."


async def _permissions(_: VenueSession, venue: Adapter) -> tuple[Verdict, str]:
    permissions = await venue.permissions()
    if permissions and permissions.objection:
        return "refused", permissions.objection
    if permissions is None or permissions.withdraws is None:
        return "note", "They cannot be read on this venue. See for yourself that the key cannot withdraw."
    if not permissions.trades:
        return "refused", "The API key may not trade this kind of market."
    return "ok", "The key can trade, and cannot withdraw."


async def _mode(_: VenueSession, venue: Adapter) -> tuple[Verdict, str]:
    hedged = await venue.hedged()
    return "ok", "Spot." if venue.traits.spot else "Hedge mode." if hedged else "One-way."


async def _margin(session: VenueSession, venue: Adapter) -> tuple[Verdict, str]:
    """Leverage is set by symbol, so it is shown for one: the first that the account may trade."""
    policy = session.account.policy
    wish = wish_of(policy)
    if not isinstance(venue, SetsMargin):
        if wish:
            return "refused", f"{wish} cannot be set on this venue. Leave out `leverage` and `margin_mode`."
        return "ok", "It is not set on this venue."
    markets, limit = session.endpoint.markets, policy.max_leverage
    keys = map(symbol_key, policy.allowed_symbols or ("BTCUSDT",))
    market = next(filter(None, map(markets.get, keys)), None) if markets else None
    shown = f"{market.symbol} has {await venue.margin(market, wish or Margin())}. " if market else ""
    set_to = f"Entries set {wish}." if wish else "It is left alone, unless a signal has `leverage`."
    return "ok", shown + set_to + (f" A signal may ask for up to {plain(limit)}x." if limit else "")


async def _positions(session: VenueSession, venue: Adapter) -> tuple[Verdict, str]:
    # On spot a coin counts under each of its markets, so one market a coin is enough.
    markets = [market for market in session.endpoint.markets or () if venue.traits.spot and market.quote == "USDT"]
    positions = (await venue.positions(markets)).held
    held = [f"{key} {_unit(session, key).position(held)}" for key, held in sorted(positions.items()) if held != FLAT]
    if not held:
        return "ok", "None."
    more = f"; and {len(held) - MOST_POSITIONS} more" if len(held) > MOST_POSITIONS else ""
    return "note", f"{'; '.join(held[:MOST_POSITIONS])}{more}. What onceward did not open is left alone, with no stop."


def _unit(session: VenueSession, key: str) -> Unit:
    market = session.endpoint.markets.get(key) if session.endpoint.markets else None
    return Unit.of(market) if market else Unit.unknown(key)


TESTS: dict[str, Callable[[VenueSession, Adapter], Awaitable[tuple[Verdict, str]]]] = {
    "clock": _clock,
    "key": _key,
    "permissions": _permissions,
    "position mode": _mode,
    "leverage": _margin,
    "positions": _positions,
}
