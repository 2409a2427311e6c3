from decimal import Decimal
from itertools import count, pairwise

from hypothesis import given
from hypothesis import strategies as st

from onceward_schemas.routing import Release, Routed
from onceward_schemas.signal import Side, Signal
from onceward_schemas.window import KEEP_MS, MAX_CLAIMS, judge, release
from tests.schemas.untimed import UNTIMED

WINDOW = 30_000
OFFSETS = count()


def at(seconds, id, partition=0, symbol="BTCUSDT", created_s=None, **fields):
    created_at = round((seconds if created_s is None else created_s) * 1000)
    signal = Signal(id=id, created_at=created_at, symbol=symbol, **{"side": "long"} | fields)
    where = {"appended_at": round(seconds * 1000), "partition": partition, "offset": next(OFFSETS)}
    return Routed(account="main", signal=signal, symbol_key=symbol, digest=id, **where)


def released(id):
    return Release(account="main", symbol_key="BTCUSDT", side=Side.LONG, signal_id=id)


def verdicts(*items, table=None):
    table = {} if table is None else table
    return [release(table, item) if isinstance(item, Release) else judge(table, item, WINDOW) for item in items]


def test_a_repeat_is_a_duplicate_and_does_not_extend_the_window():
    assert verdicts(at(0, "a"), at(29.999, "b"), at(30, "c"), at(31, "d")) == [None, "a", None, "c"]


def test_another_symbol_is_not_a_duplicate():
    assert verdicts(at(0, "a"), at(1, "b", symbol="ETHUSDT")) == [None, None]


def test_a_signal_is_not_a_duplicate_of_itself_and_its_repost_extends_nothing():
    assert verdicts(at(0, "a"), at(20, "a"), at(31, "b")) == [None, None, None]


def test_partial_closes_repeat_only_their_own_percent():
    closes = [at(n, f"c{n}", action="close", percent=Decimal(p)) for n, p in enumerate(["50", "25", "50.0"], 1)]
    assert verdicts(at(0, "a"), *closes, at(5, "b")) == [None, None, None, "c1", "a"]


def test_a_full_close_is_never_a_duplicate_and_frees_only_its_side():
    assert verdicts(at(0, "a"), at(1, "x", action="close", side="short"), at(2, "b")) == [None, None, "a"]
    assert not any(verdicts(at(0, "a"), at(1, "x", action="close"), at(1, "y", action="close"), at(2, "b")))


def test_one_batch_is_ordered_by_offset():
    signals = [at(0, "a"), at(0, "x", action="close"), at(0, "b"), at(0, "c")]
    assert verdicts(*signals, signals[1], at(1, "d")) == [None, None, None, "b", None, "b"]


def test_a_reversal_frees_the_opposite_side():
    assert verdicts(at(0, "a"), at(1, "s", side="short"), at(2, "b"), at(3, "c")) == [None, None, None, "b"]


def test_a_late_or_reposted_close_does_not_free_a_newer_claim():
    assert verdicts(at(5, "a"), at(4, "x", 1, action="close"), at(6, "b"))[-1] == "a"
    assert verdicts(at(5, "a"), at(6, "x", action="close", created_s=4), at(7, "b"))[-1] == "a"


def test_allow_repeat_passes_and_holds_the_window_itself():
    assert verdicts(at(0, "a"), at(20, "b", allow_repeat=True), at(40, "c")) == [None, None, "b"]


def test_move_stop_is_never_a_duplicate():
    assert not any(verdicts(at(0, "a"), at(1, "m", action="move_stop"), at(2, "n", action="move_stop", side=None)))


def test_a_release_frees_only_its_own_claim():
    assert verdicts(at(0, "a"), released("a"), at(1, "b"), released("a"), at(2, "c"))[2:] == [None, None, "b"]
    assert verdicts(at(0, "a"), at(1, "add", allow_repeat=True), released("add"), at(2, "c"))[-1] == "a"


def test_reposting_a_released_signal_does_not_block_a_deliberate_resend():
    assert not any(verdicts(at(0, "a"), released("a"), at(1, "a"), at(2, "b")))


def test_signals_that_were_overtaken_are_judged_by_their_own_time():
    assert verdicts(at(1, "b", 1), at(0, "a")) == [None, "b"]
    assert verdicts(at(35, "c", 1), at(0, "a"), at(1, "b"), at(36, "d")) == [None, None, "a", "c"]


def test_a_window_of_zero_passes_everything():
    table = {}
    assert [judge(table, routed, 0) for routed in (at(1, "a"), at(1, "b"), at(0, "c"))] == [None] * 3
    assert table == {}


def test_the_table_stays_small():
    table = {}
    verdicts(*(at(n, f"add{n}", allow_repeat=True) for n in range(100)), table=table)
    assert [len(claims) for claims in table.values()] == [MAX_CLAIMS]
    verdicts(
        at(200 + KEEP_MS / 1000, "e", symbol="ETHUSDT"),
        at(300 + 2 * KEEP_MS / 1000, "f", symbol="ETHUSDT"),
        table=table,
    )
    assert [[claim.signal_id for claim in claims.values()] for claims in table.values()] == [["f"]]


@UNTIMED
@given(st.lists(st.integers(0, 200), max_size=30))
def test_in_any_order_of_arrival_accepted_opens_are_a_window_apart(times):
    signals = [at(time, f"s{n}", n % 3) for n, time in enumerate(times)]
    accepted = sorted(s.appended_at for s, verdict in zip(signals, verdicts(*signals), strict=True) if not verdict)
    assert all(later - earlier >= WINDOW for earlier, later in pairwise(accepted))
    assert all(any(abs(s.appended_at - time) < WINDOW for time in accepted) for s in signals)


KINDS = [{}, {"side": "short"}, {"action": "close"}, {"action": "close", "percent": 50}, {"allow_repeat": True}]


@UNTIMED
@given(st.lists(st.tuples(st.integers(1, 20), st.sampled_from(KINDS)), max_size=14), st.integers(0, 14))
def test_a_replay_against_a_table_that_ran_ahead_changes_nothing(steps, committed):
    now, signals, table = 0, [], {}
    for n, (gap, kind) in enumerate(steps):
        now += gap
        signals.append(at(now, f"s{n}", **kind))
    first = verdicts(*signals, table=table)
    ahead = dict(table)
    again = verdicts(*signals[committed:], table=table)
    assert [verdict is None for verdict in again] == [verdict is None for verdict in first[committed:]]
    assert table == ahead
