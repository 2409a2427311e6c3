import contextlib
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onceward_schemas.parsing import READERS, Invalid, digest, parse_signal, redact, signal_from, split_signals
from onceward_schemas.routing import JudgedSignal, Routed
from onceward_schemas.signal import Level
from tests.schemas.untimed import UNTIMED

OPEN = {
    "id": "a-1",
    "created_at": "2026-12-31T09:30:00Z",
    "account": "main",
    "symbol": "BTC/USDT:USDT",
    "side": "long",
    "amount": "0.05",
    "stop_loss": "58000",
}
CLOSE = {"action": "close", "amount": None, "stop_loss": None}
MOVE = {"action": "move_stop", "amount": None}
SECRET = "vmPUZE6mv9SD5VNHk4HlWFsOr6aKE2zvsw0MuIgw"


def record(**changes):
    return json.dumps(OPEN | changes).encode()


def raw(field, text):
    return record(**{field: "?"}).replace(b'"?"', text.encode())


def through_kafka(signal):
    routed = Routed(account="m", signal=signal, symbol_key="K", digest="d", appended_at=0, partition=0, offset=0)
    return JudgedSignal.decode(JudgedSignal(routed=routed).encode()).routed.signal


def refusal(value):
    with pytest.raises(Invalid) as caught:
        parse_signal(value)
    return caught.value


def test_the_contracts_example():
    signal = parse_signal(record(take_profit="4 %", meta={"n": 1}))
    assert (signal.id, signal.created_at, signal.side, signal.amount) == ("a-1", 1798709400000, "long", Decimal("0.05"))
    assert signal.stop_loss == Level(value=58000)
    assert [(t.level, t.percent) for t in signal.take_profit] == [(Level(value=4, relative=True), 100)]


@pytest.mark.parametrize(
    "value",
    [
        record(side=" BUY ", action="Open", symbol=" btcusdt.p ", account=" Main "),
        record(amount=0.05, stop_loss=5.8e4, price=None, allow_repeat="FALSE", take_profit=[], meta={}),
        record(amount=" +.0500 "),
        record(created_at=1798709400),
        record(created_at="1798709400000"),
        record(created_at="2026-12-31 10:30:00.000000000+01:00"),
        record(created_at="2026-12-31 09:30:00 UTC"),
        json.dumps({f" {name.upper()}": value for name, value in reversed(OPEN.items())}, indent=2).encode("utf-8-sig"),
        record()[:-1] + b', "side": "long"}',
    ],
)
def test_a_respelt_signal_is_the_same_signal(value):
    assert digest(parse_signal(value)) == digest(parse_signal(record()))


def test_other_content_has_another_digest_and_the_digest_stands_in_for_an_id():
    changes = [{}, {"amount": "0.06"}, {"side": "short"}, {"stop_loss": "2%"}, {"stop_loss": "2"}, {"meta": {"a": 1}}]
    signals = [parse_signal(record(id=None, **change)) for change in changes]
    assert len({signal.id for signal in signals}) == len(changes)
    assert signals[0].id == digest(through_kafka(signals[0]))


def test_numbers_keep_their_digits():
    assert parse_signal(raw("amount", "0.123456789012345678901")).amount == Decimal("0.123456789012345678901")
    assert parse_signal(raw("id", "123456789012345678901234567890")).id == "123456789012345678901234567890"
    meta = parse_signal(raw("meta", '{"a": [1, 0.1, 123456789012345678901234567890, 1e999], "b": null}')).meta
    assert meta == {"a": [1, 0.1, "123456789012345678901234567890", "1E+999"], "b": None}


@pytest.mark.parametrize("count", range(1, 11))
def test_equal_shares_total_exactly_100(count):
    shares = [t.percent for t in parse_signal(record(take_profit=[{"price": 9}] * count)).take_profit]
    assert (len(shares), sum(shares)) == (count, 100)
    assert max(shares) - min(shares) < Decimal("0.1")


def test_the_other_actions():
    assert parse_signal(record(**CLOSE)).is_full_close
    assert parse_signal(record(**CLOSE, percent="50%")).percent == 50
    move = parse_signal(record(**MOVE, side=None, lot=7))
    assert (move.action, move.side, move.lot) == ("move_stop", None, "7")


REFUSALS = [
    (None, "empty", "tombstone"),
    (b" ", "empty", "empty"),
    (b"buy btc", "not_json", "column 1"),
    (b"\xff\xfe{", "not_json", "UTF-8"),
    (record() + b"x", "not_json", "Extra data"),
    (b"[]", "bad_value", "JSON object"),
    (b"[" * 60_000, "bad_value", "nested"),
    (record(meta={"pad": "x" * 65_536}), "too_large", "64 KiB"),
    (raw("meta", '{"a":[' + "1e15," * 10_000 + "1]}"), "too_large", "meta"),
    (raw("meta", '{"a":' * 17 + "1" + "}" * 17), "bad_value", "meta is nested"),
    (raw("meta", '{"a": NaN}'), "bad_value", "NaN"),
    (raw("meta", '{"a": 1, "a": 2}'), "bad_value", "twice"),
    (record(meta={"a": "\ud800"}), "bad_value", "surrogate"),
    (record(meta="note"), "bad_value", "meta must be an object"),
    (record(stoploss=1), "unknown_field", "'stoploss'. Did you mean stop_loss?"),
    (record(qty=1), "unknown_field", "Did you mean amount?"),
    (record()[:-1] + b', "side": "short"}', "bad_value", "side is given twice"),
    (record(Side="short"), "bad_value", "side is given twice"),
    (raw("amount", "NaN"), "bad_value", "amount must be a number such as 0.05, not NaN"),
    (record(amount="Infinity"), "bad_value", "Infinity"),
    (record(amount=True), "bad_value", "not true"),
    (record(amount=0), "bad_value", "above zero"),
    (record(amount="-1"), "bad_value", "above zero"),
    (record(amount="1e999999999"), "bad_value", "at most"),
    (record(amount="1e-999999999"), "bad_value", "at least"),
    (raw("amount", "1e" + "9" * 30), "bad_value", "exponent"),
    (raw("amount", "9" * 60_000), "bad_value", "at most"),
    (record(amount="0." + "1" * 31), "bad_value", "digits"),
    (record(amount="0,05"), "bad_value", "comma"),
    (record(amount="1,000"), "bad_value", "comma"),
    (record(amount="1_000"), "bad_value", "must be a number"),
    (record(amount="5%"), "bad_value", "must be a number"),
    (record(price=""), "bad_value", "price must be a number"),
    (record(amount=None), "missing_field", "amount, notional"),
    (record(notional=5), "bad_value", "only one of amount and notional"),
    (record(group="g"), "bad_value", "only one of account and group"),
    (record(account=None), "missing_field", "account or group"),
    (record(created_at=None), "missing_field", "created_at"),
    (record(created_at="2026-12-31T09:30:00"), "bad_value", "no time zone"),
    (record(created_at="31/12/2026"), "bad_value", "ISO 8601"),
    (record(created_at="0001-01-01T00:00:00+14:00"), "bad_value", "years"),
    (record(created_at=1798709400000000), "bad_value", "years"),
    (record(created_at="-1e999999999"), "bad_value", "years"),
    (record(id="x" * 201), "bad_value", "200 characters"),
    (record(symbol="{{ticker}}"), "bad_value", "symbol"),
    (record(stop_loss="100%"), "bad_value", "100%"),
    (record(expires_in_s=5), "bad_value", "limit entry"),
    (record(percent=50), "bad_value", "percent does not apply"),
    (record(action="cancel", stop_loss=None), "bad_value", "amount does not apply"),
    (record(action="close", stop_loss=None, percent=50), "bad_value", "only one of percent and amount"),
    (record(action="move_target", stop_loss=None, amount=None, take_profit=[]), "bad_value", "at least one target"),
    (record(stop_loss="break even"), "bad_value", "only in move_stop"),
    (record(trailing_stop=2), "bad_value", "must be a distance"),
    (record(leverage="0.5x"), "bad_value", "at least 1"),
    (record(strategy="s" * 65), "bad_value", "longer than 64"),
    (record(strategy="a\nb"), "bad_value", "on one line"),
    (record(**CLOSE, side="sell"), "bad_value", "ambiguous"),
    (record(**CLOSE, side=None), "missing_field", "side"),
    (record(**CLOSE, percent=101), "bad_value", "at most 100"),
    (record(**MOVE, stop_loss=None), "missing_field", "stop_loss"),
    (record(take_profit=[1] * 11), "bad_value", "at most 10"),
    (record(take_profit=[{"price": 1, "percent": 60}] * 2), "bad_value", "total 120"),
    (record(take_profit=[{"price": 1, "percent": 60}, 2]), "bad_value", "only some"),
    (record(take_profit=[{"price": 1, "size": 60}]), "bad_value", "'size'"),
]


@pytest.mark.parametrize(("value", "reason", "cause"), REFUSALS, ids=[cause for *_, cause in REFUSALS])
def test_a_refusal_names_its_cause(value, reason, cause):
    invalid = refusal(value)
    assert invalid.reason == reason
    assert cause in invalid.detail
    assert len(invalid.detail) < 300


def test_a_refusal_carries_what_could_be_read():
    assert (refusal(raw("amount", "NaN")).signal_id, refusal(record(oops=1)).account) == ("a-1", "main")
    assert refusal(record(id=["a"])).signal_id is None


LEAVES = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.sampled_from(["2%", "1e9"])
)
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.just("price"), inner), max_leaves=8
)


@UNTIMED
@given(st.dictionaries(st.sampled_from(list(READERS)), JSON, max_size=2))
def test_any_value_is_refused_or_survives_the_trip_to_placement(changes):
    try:
        signal = parse_signal(record(**changes))
    except Invalid as invalid:
        assert invalid.detail.encode()
    else:
        assert through_kafka(signal) == signal == signal_from(OPEN | changes)


@UNTIMED
@given(st.binary() | st.text('{}[]",:1 \n\\').map(str.encode))
def test_any_bytes_can_be_split_refused_and_redacted(data):
    for _, piece in split_signals(data):
        assert piece in data
        assert redact(piece).encode() is not None
        with contextlib.suppress(Invalid):
            parse_signal(piece)


@pytest.mark.parametrize(
    "payload",
    [
        '{"token": "hunter2", "side": "long"}',
        '{"meta": {"API-Key": "hunter2"}}',
        '{"passphrase": "a \\" hunter2',
        "{'password': 'hunter2'}",
        '{"secret" "hunter2"}',
        '{"auth": {"user": "u", "p": "hunter2"}}',
        '{"keys": ["a]", {"b": "\\"]"}, "hunter2"], "side": "long"}',
        '{"keys": ["a"], "hunter2"]}',
        '{"note": "keys=[1] hunter2"}',
        '{"keys": [1], "token": "hunter2"}',
        '{"keys": [' + '"a", ' * 400 + '"hunter2", ' * 9 + "1]}",
        '"{\\"token\\": \\"hunter2\\"}"',
        "symbol=BTC&signature=hunter2&x=1",
        "Authorization: Bearer hunter2",
        "https://user:hunter2@example.com",
        "-----BEGIN PRIVATE KEY-----\nhunter2",
        '{"note": "' + SECRET + '"}',
        " " * 2036 + SECRET,
    ],
    ids=lambda payload: payload.strip()[:24],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_secrets_are_taken_out(payload, encoding):
    shown = redact(payload.encode(encoding))
    assert "hunter2" not in shown
    assert SECRET[:8] not in shown


def test_what_follows_a_secret_list_or_object_is_kept():
    payload = '{"meta":{"keys":["a",["b"]],"auth" : {"p":"}"},"tags":[1]},"side":"long"}'
    assert redact(payload) == '{"meta":{"keys":"[redacted]","auth" : "[redacted]","tags":[1]},"side":"long"}'


def test_an_ordinary_payload_is_left_readable():
    value = record(signal_price="60000.5", symbol="BTC/USDT:USDT-270326")
    assert redact(value) == value.decode()


@pytest.mark.parametrize("value", [record(amount=SECRET), record(side="token=hunter2"), record(**{SECRET: 1})])
def test_a_detail_quotes_no_secret(value):
    assert "[redacted]" in refusal(value).detail


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"", []),
        (b'\xef\xbb\xbf{\r\n "a": 1.10\r\n}\r\n', [(1, b'{\r\n "a": 1.10\r\n}')]),
        (b'[\n {"a": "],"},\n\n {"b": 2}\n]', [(2, b'{"a": "],"}'), (4, b'{"b": 2}')]),
        (b'{"a": 1}\r\n\r\n{"b": 2}', [(1, b'{"a": 1}'), (3, b'{"b": 2}')]),
        (b'{"a": 1\nnope\n{"b": "\xe9"}\n{}', [(1, b'{"a": 1'), (2, b"nope"), (3, b'{"b": "\xe9"}'), (4, b"{}")]),
        (b'{"a": 1} oops\n{}', [(1, b'{"a": 1} oops'), (2, b"{}")]),
        (b'[\n{"a": 1},\n{"b"', [(1, b'[\n{"a": 1},\n{"b"')]),
    ],
)
def test_a_file_is_split_with_line_numbers(data, expected):
    assert list(split_signals(data)) == expected
