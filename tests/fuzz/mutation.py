"""Damages valid input, by its values or by its bytes."""

import copy
import json

ODD_VALUES = [
    *(None, True, False, 0, -1, 1.5, 2**63, -(10**30), 1e308, 5e-324, float("nan"), float("inf")),
    *(
        "",
        " ",
        "0",
        "-0",
        "1e999999",
        "1e-999999",
        "NaN",
        "sNaN",
        "٣",
        "1_0",
        "5%",
        "-5%",
        "25 pips",
        "%",
        "\x00",
        "\ud800",
    ),
    *(
        "a" * 5_000,
        "9" * 5_000,
        "../..",
        "~nobody/x",
        "http://[",
        "https://a:99999",
        "{{close}}",
        "9999-99-99T00:00:00Z",
    ),
    *("0001-01-01T00:00:00+23:59", "long", "close", "move_stop", "flat", "okx", "OAUTHBEARER", "SASL_SSL"),
    *([], [[]], [None], ["a", 1], {}, {"": ""}, {"price": {}}, [{"price": "1%", "percent": 0}], {"kind": "owner"}),
]
ODD_BYTES = [
    b"\x00",
    b"\xff",
    b"\xef\xbb\xbf",
    b'"',
    b"\\",
    b"[" * 2_000,
    b"{",
    b"}",
    b",",
    b"\n",
    b"e999",
    b"-",
    b"9" * 5_000,
]


def with_odd_values(document, random):
    document = copy.deepcopy(document)
    for _ in range(random.choice([1, 1, 2, 3])):
        if not (places := list(_places(document))):
            break
        parent, key = random.choice(places)
        deed, odd = random.random(), copy.deepcopy(random.choice(ODD_VALUES))
        if deed < 0.15:
            del parent[key]
        elif deed < 0.25 and isinstance(parent, dict):
            parent[random.choice([str(random.choice(places)[1]), key.upper(), f" {key}", ""])] = parent[key]
        else:
            parent[key] = odd
    return document


def _places(value):
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield value, key
            yield from _places(child)


def with_odd_bytes(data, random):
    start = random.randrange(len(data))
    end = random.choice([start, start + 1, start + random.randrange(20), len(data)])
    return data[:start] + random.choice([b"", random.randbytes(2), random.choice(ODD_BYTES)]) + data[end:]


def damaged_json(document, random):
    if random.random() < 0.25:
        return with_odd_bytes(json.dumps(document).encode(), random)
    return json.dumps(with_odd_values(document, random)).encode()


def damaged_toml(document, random):
    if random.random() < 0.25:
        return with_odd_bytes(_toml(document), random)
    return _toml(with_odd_values(document, random))


def _toml(document):
    return "\n".join(f"{json.dumps(key)} = {_inline(value)}" for key, value in document.items()).encode()


def _inline(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {_inline(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return {"null": "1979-05-27T07:32:00Z", "NaN": "nan", "Infinity": "inf"}.get(text := json.dumps(value), text)
