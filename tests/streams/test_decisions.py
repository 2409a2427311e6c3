import json
from collections import defaultdict

from onceward_infra.settings import Account, Settings
from onceward_schemas.policy import Policy
from onceward_schemas.routing import JudgedSignal, Keyed, Release
from onceward_streams.dedup import decide, decide_at_once
from onceward_streams.intake import Arrival, route

SETTINGS = Settings(
    accounts={
        "main": Account(name="main", venue="paper", groups=("Followers",)),
        "Anna": Account(name="Anna", venue="paper", groups=("followers",), policy=Policy(dedup_window_s=1)),
        "ben": Account(name="ben", venue="paper", groups=("followers", "Followers")),
    }
)
NOW = 1_798_709_400_000


def routes(offset=0, after_ms=0, **fields):
    signal = {"id": f"s{offset}", "created_at": NOW, "symbol": "btcusdt.p", "side": "buy", "amount": 1} | fields
    return route(SETTINGS, Arrival(json.dumps(signal).encode(), 3, offset, NOW + after_ms))


def item(*args, **fields):
    return routes(*args, **fields)[0].message.item


def test_a_signal_goes_to_its_accounts_partition_under_the_configured_name():
    [(topic, partition, key, keyed)] = routes(7, account=" ANNA ")
    assert (topic, partition, key) == ("keyed", SETTINGS.partition_of("Anna"), "Anna")
    routed = keyed.item
    assert (routed.account, routed.symbol_key) == ("Anna", "BTCUSDT")
    assert (routed.partition, routed.offset, routed.appended_at) == (3, 7, NOW)


def accounts_in(output):
    return [output.message.item.account, *(output.message.also or ())]


def test_a_large_group_takes_few_records_and_each_account_keeps_its_own_verdict():
    names = [f"a{number}" for number in range(100)]
    accounts = {name: SETTINGS.accounts["main"].model_copy(update={"name": name}) for name in names}
    settings, table = Settings(kafka={"partitions": 2}, accounts=accounts), defaultdict(dict)

    def orders(offset, **target):
        signal = {"id": f"s{offset}", "created_at": NOW, "symbol": "BTCUSDT", "side": "long", "amount": 1} | target
        keyed = route(settings, Arrival(json.dumps(signal).encode(), 0, offset, NOW))
        return [decide(settings, table.__getitem__, Keyed.decode(each.message.encode()))[0] for each in keyed]

    [alone] = orders(0, account="a70")
    records = orders(1, group="followers")
    judged = [
        (r.partition, each) for r in records for each in JudgedSignal.decode(r.message.encode()).for_each_account()
    ]

    assert (alone.message.v, len(records), {each.message.v for each in records}) == (1, 4, {3})
    assert sorted(each.routed.account for _, each in judged) == sorted(names)
    assert all(partition == settings.partition_of(each.routed.account) for partition, each in judged)
    assert {each.routed.account: each.duplicate_of for _, each in judged if each.duplicate_of} == {"a70": "s0"}


def test_a_group_reaches_each_account_once_and_each_gets_to_be_first():
    orders = [[name for output in routes(n, group=" FOLLOWERS") for name in accounts_in(output)] for n in range(3)]
    assert all(sorted(order) == ["Anna", "ben", "main"] for order in orders)
    assert len({order[0] for order in orders}) == 3


def test_an_unusable_signal_gets_a_dead_letter_and_a_result():
    letter, result = routes(4, account="ANNA", token="hunter2")
    assert (letter.topic, letter.partition, letter.message.partition, letter.message.offset) == (
        "dead-letters",
        0,
        3,
        4,
    )
    assert b"hunter2" not in letter.message.encode() + result.message.encode()
    assert (result.topic, result.partition, result.key) == ("results", SETTINGS.partition_of("Anna"), "Anna")
    assert (result.message.signal_id, result.message.status, result.message.version) == ("s4", "invalid", 0)


def test_unknown_names_are_refused():
    assert [output.message.reason for output in routes(account="nobody")] == ["unknown_account"] * 2
    assert [output.message.reason for output in routes(group="nobody")] == ["unknown_group"] * 2


def test_without_an_id_there_is_only_the_dead_letter():
    assert [output.topic for output in routes(id=None, account="main", amount=-1)] == ["dead-letters"]


def verdict_on_a_repeat_after_two_seconds(account):
    claims_of = defaultdict(dict).__getitem__
    first, second = (item(n, n * 2000, account="main").to(account) for n in range(2))
    decide(SETTINGS, claims_of, Keyed(item=first))
    [(topic, partition, key, order)] = decide(SETTINGS, claims_of, Keyed(item=second))
    assert (topic, partition, key, order.routed) == ("orders", SETTINGS.partition_of(account), account, second)
    return order.duplicate_of


def test_the_window_is_the_accounts_own_or_else_the_default():
    assert [verdict_on_a_repeat_after_two_seconds(name) for name in ("main", "Anna", "removed")] == ["s0", None, "s0"]


def test_a_release_is_not_forwarded():
    release = Release(account="main", symbol_key="BTCUSDT", side="long", signal_id="s0")
    assert decide(SETTINGS, defaultdict(dict).__getitem__, Keyed(item=release)) == []


def test_only_an_accepted_signal_on_its_own_partition_is_decided_at_once():
    table, partition = defaultdict(dict), SETTINGS.partition_of("main")

    def topics(partition, outputs):
        return {output.topic for output in decide_at_once(SETTINGS, table.__getitem__, partition, outputs)}

    assert topics(partition + 1, routes(0, account="main")) == {"keyed"}
    assert topics(partition, routes(1, group="followers")) == {"keyed"}
    assert topics(partition, routes(2, account="main")) == {"orders"}
    assert topics(partition, routes(3, account="main")) == {"keyed"}  # A release may be on its way.
