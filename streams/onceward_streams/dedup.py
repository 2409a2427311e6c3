"""Dedup's decision for one record of `keyed`. The rule itself is `onceward_schemas.window`."""

from collections.abc import Callable, MutableMapping

from onceward_infra.settings import Settings
from onceward_schemas.routing import JudgedSignal, Keyed, Release, Routed
from onceward_schemas.signal import Action
from onceward_schemas.topics import Topic
from onceward_schemas.window import Claims, free, judge, release
from onceward_streams.output import Output

ClaimsOf = Callable[[str], MutableMapping[str, Claims]]
"""Gives an account's part of the table."""


def decide(settings: Settings, claims_of: ClaimsOf, keyed: Keyed) -> list[Output]:
    """Update the claims of the record's accounts. Every signal is forwarded, with its verdicts."""
    item = keyed.item
    if isinstance(item, Release):
        release(claims_of(item.account), item)
        return []
    duplicate_of = _judge(settings, claims_of(item.account), item)
    also = {name: _judge(settings, claims_of(name), item.to(name)) for name in keyed.also or ()}
    order = JudgedSignal(v=3 if also else item.format, routed=item, duplicate_of=duplicate_of, also=also or None)
    return [Output(Topic.ORDERS, settings.partition_of(item.account), item.account, order)]


def _judge(settings: Settings, claims_by_key: MutableMapping[str, Claims], routed: Routed) -> str | None:
    # An account that has left the config is still forwarded, so that placement answers its signal.
    account, signal = settings.accounts.get(routed.account), routed.signal
    policy = account.policy if account else settings.policy
    if signal.action is Action.CANCEL or (signal.action is Action.CLOSE and signal.amount):
        # So that a new entry may follow at once. Placement knows whether any of the old one is left, and judges again.
        free(claims_by_key, routed, signal.sides)
    return judge(claims_by_key, routed, round(policy.dedup_window_s * 1000))


def decide_at_once(settings: Settings, claims_of: ClaimsOf, partition: int, routed: list[Output]) -> list[Output]:
    """Turns intake's outputs into dedup's, if the signal is for one account and came on that account's partition.

    A duplicate still goes through `keyed`, where the release of the claim that it met may be ahead of it.
    """
    match routed:
        case [Output(message=Keyed(also=None) as keyed) as output] if output.partition == partition:
            match decided := decide(settings, claims_of, keyed):
                case [Output(message=JudgedSignal(duplicate_of=None))]:
                    return decided
    return routed
