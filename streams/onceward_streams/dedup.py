"""Dedup's decision for one record of `keyed`. The rule itself is `onceward_schemas.window`."""

from collections.abc import Callable, MutableMapping

from onceward_infra.settings import Settings
from onceward_schemas.routing import JudgedSignal, Keyed, Release, Routed
from onceward_schemas.signal import Action
from onceward_schemas.topics import Topic
from onceward_schemas.window import Claims, free, judge, release
from onceward_streams.output import Output


def decide(settings: Settings, claims_by_key: MutableMapping[str, Claims], item: Routed | Release) -> list[Output]:
    """Update the claims of the item's account. Every signal is forwarded, with its verdict."""
    if isinstance(item, Release):
        release(claims_by_key, item)
        return []
    # An account that has left the config is still forwarded, so that placement answers its signal.
    account = settings.accounts.get(item.account)
    policy = account.policy if account else settings.policy
    if item.signal.action is Action.CANCEL or (item.signal.action is Action.CLOSE and item.signal.amount):
        # So that a new entry may follow at once. Placement knows whether any of the old one is left, and judges again.
        free(claims_by_key, item, item.signal.sides)
    duplicate_of = judge(claims_by_key, item, round(policy.dedup_window_s * 1000))
    order = JudgedSignal(v=item.format, routed=item, duplicate_of=duplicate_of)
    return [Output(Topic.ORDERS, settings.partition_of(item.account), item.account, order)]


def decide_at_once(
    settings: Settings, claims_of: Callable[[str], MutableMapping[str, Claims]], partition: int, routed: list[Output]
) -> list[Output]:
    """Turns intake's outputs into dedup's, if the signal is for one account and came on that account's partition.

    A duplicate still goes through `keyed`, where the release of the claim that it met may be ahead of it.
    """
    match routed:
        case [Output(message=Keyed(item=item)) as output] if output.partition == partition:
            match decided := decide(settings, claims_of(item.account), item):
                case [Output(message=JudgedSignal(duplicate_of=None))]:
                    return decided
    return routed
