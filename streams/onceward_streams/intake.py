"""Intake's decision: where one record of `signals` goes. It is pure, so a replay gives the same records."""

from collections import defaultdict
from collections.abc import Container, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from onceward_infra.settings import Settings
from onceward_schemas.chain import Step, side_of
from onceward_schemas.message import Millis
from onceward_schemas.parsing import Invalid, digest, parse_signal, redact
from onceward_schemas.result import DeadLetter, Reason, Result, Status
from onceward_schemas.routing import Keyed, Routed
from onceward_schemas.signal import Action, Signal
from onceward_schemas.symbols import symbol_key
from onceward_schemas.topics import Topic
from onceward_schemas.values import shown, signed
from onceward_streams.names import public_names, quoted
from onceward_streams.output import Output

ACCOUNTS_A_RECORD = 32
"""Placement takes a record whole, so a larger one would hold up the stops that are due meanwhile."""


class Arrival(NamedTuple):
    """A record, as the broker holds it."""

    value: bytes | None
    partition: int
    offset: int
    appended_at: Millis
    source: str | None = None


def route(settings: Settings, arrival: Arrival, trace_id: str | None = None) -> list[Output]:
    """Records on `keyed`, for the partitions of its accounts; or a dead letter, and a result if the id is readable."""
    signal = None
    try:
        signal = parse_signal(arrival.value)
        routed, accounts = routed_for(settings, arrival, signal)
    except Invalid as invalid:
        result = _invalid_result(settings, arrival, invalid, signal, trace_id)
        return [dead_letter(arrival, invalid, public_names(settings, invalid, signal)), *result]
    return [
        Output(
            Topic.KEYED,
            partition,
            first,
            Keyed(v=3 if also else routed.format, item=routed.to(first), also=also or None),
        )
        for partition, (first, *also) in _by_partition(settings, accounts)
    ]


def _by_partition(settings: Settings, accounts: list[str]) -> Iterator[tuple[int, list[str]]]:
    shares: defaultdict[int, list[str]] = defaultdict(list)
    for account in accounts:
        shares[settings.partition_of(account)].append(account)
    for start in range(0, max(map(len, shares.values())), ACCOUNTS_A_RECORD):
        for partition, share in shares.items():
            if some := share[start : start + ACCOUNTS_A_RECORD]:
                yield partition, some


def routed_for(settings: Settings, arrival: Arrival, signal: Signal) -> tuple[Routed, list[str]]:
    """The signal as its first account gets it, and all of its accounts. Raises `Invalid` if it is for no account."""
    accounts = accounts_of(settings, signal)
    source = arrival.source
    if signal.group and source is not None and not (accounts := allowed_to(settings, source, accounts)):
        raise Invalid(Reason.UNKNOWN_GROUP, f"The source {shown(source)} may trade none of them.", signal.id)
    # The last of a large group gets the worst price, so nobody is always last.
    first = (arrival.partition + arrival.offset) % len(accounts)
    routed = Routed(
        account=accounts[first],
        signal=_with_default_strategy(settings, source, signal),
        symbol_key=symbol_key(signal.symbol),
        digest=digest(signal),
        appended_at=arrival.appended_at,
        partition=arrival.partition,
        offset=arrival.offset,
        source=source,
        step=_step_of(signal) if source else None,
    )
    return routed, accounts[first:] + accounts[:first]


def _with_default_strategy(settings: Settings, source: str | None, signal: Signal) -> Signal:
    sender = settings.sources.get(source or "")
    if signal.strategy or not (sender and sender.strategy):
        return signal
    return signal.model_copy(update={"strategy": sender.strategy})


def _step_of(signal: Signal) -> Step | None:
    """The gateway writes a TradingView strategy's positions into `meta`, where they are part of the signal's id."""
    try:
        origin = signal.meta["tradingview"]
        step = Step(before=signed(origin["before"]), after=signed(origin["after"]))
    except (KeyError, TypeError, ValueError):
        return None
    is_its_entry = signal.action is Action.OPEN and step.opens and signal.side is side_of(step.after)
    return step if is_its_entry or (signal.action is Action.CLOSE and step.before) else None


def allowed_to(settings: Settings, source: str, accounts: list[str]) -> list[str]:
    sender = settings.sources.get(source)
    return [name for name in accounts if sender and sender.may_trade(settings.accounts[name])]


def accounts_of(settings: Settings, signal: Signal) -> list[str]:
    """The configured names of the accounts that a signal is for. Raises `Invalid` if there are none."""
    if signal.account is not None:
        if account := _account_named(settings, signal.account):
            return [account]
        detail = f"No account in the config is named {quoted(settings, signal.account)}."
        raise Invalid(Reason.UNKNOWN_ACCOUNT, detail, signal.id, signal.account)
    wanted = _folded(signal.group or "")
    members = [name for group, names in settings.groups.items() if _folded(group) == wanted for name in names]
    if not members:
        detail = f"No account in the config is in group {quoted(settings, signal.group or '')}."
        raise Invalid(Reason.UNKNOWN_GROUP, detail, signal.id)
    return list(dict.fromkeys(members))


def dead_letter(arrival: Arrival, invalid: Invalid, public: Container[str] = ()) -> Output:
    letter = DeadLetter(
        reason=invalid.reason,
        detail=invalid.detail,
        partition=arrival.partition,
        offset=arrival.offset,
        payload=redact(arrival.value, public),
        signal_id=invalid.signal_id,
        at=_time(arrival),
    )
    return Output(Topic.DEAD_LETTERS, 0, None, letter)


def _invalid_result(
    settings: Settings, arrival: Arrival, invalid: Invalid, signal: Signal | None, trace_id: str | None
) -> list[Output]:
    if invalid.signal_id is None:
        return []
    account = invalid.account and (_account_named(settings, invalid.account) or invalid.account)
    result = Result(
        signal_id=invalid.signal_id,
        account=account,
        version=0,
        status=Status.INVALID,
        reason=invalid.reason,
        detail=invalid.detail,
        trace_id=trace_id,
        at=_time(arrival),
        meta=signal.meta if signal else {},
    )
    return [Output(Topic.RESULTS, settings.partition_of(account) if account else 0, account, result)]


def _account_named(settings: Settings, name: str) -> str | None:
    if name in settings.accounts:
        return name
    matches = [account for account in settings.accounts if _folded(account) == _folded(name)]
    return matches[0] if len(matches) == 1 else None


def _folded(name: str) -> str:
    return name.strip().casefold()


def _time(arrival: Arrival) -> datetime:
    return datetime.fromtimestamp(arrival.appended_at / 1000, UTC)
