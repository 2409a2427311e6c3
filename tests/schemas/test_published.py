"""The generated files and the manual say what the code does."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from onceward_schemas.parsing import READERS, Invalid, parse_signal
from onceward_schemas.publish import files
from onceward_schemas.result import DeadLetter
from onceward_schemas.symbols import symbol_key
from onceward_schemas.topics import Topic

ROOT = Path(__file__).parents[2]
SCHEMAS = ROOT / "schemas"
MANUAL = (ROOT / "docs/reference/signals.md").read_text()
EXAMPLES = re.findall(r"```json\n(.*?)```", MANUAL, re.S)
SIGNALS = [example for example in EXAMPLES if "created_at" in example]


def validator(name):
    return Draft7Validator(json.loads((SCHEMAS / f"json/{name}.json").read_text()))


def test_the_generated_files_are_current():
    paths = [SCHEMAS / "asyncapi.yaml", *SCHEMAS.glob("json/*")]
    found = {str(path.relative_to(SCHEMAS)): path.read_text() for path in paths}
    generated = files()
    stale = [path for path in found | generated if found.get(path) != generated.get(path)]
    assert not stale, "Run: python -m onceward_schemas.publish"


def test_asyncapi_gives_every_topic_a_valid_schema():
    channels = yaml.safe_load((SCHEMAS / "asyncapi.yaml").read_text())["channels"]
    assert set(channels) == set(Topic)
    for channel in channels.values():
        [message] = channel["messages"].values()
        Draft7Validator.check_schema(json.loads((SCHEMAS / message["payload"]["$ref"]).read_text()))


def test_the_schema_and_the_manual_have_every_field():
    assert list(validator("signal").schema["properties"]) == list(READERS)
    assert [field for field in READERS if f"`{field}`" not in MANUAL] == []


def test_the_manuals_examples_are_valid():
    for example in SIGNALS:
        validator("signal").validate(json.loads(example))
    assert {parse_signal(example.encode()).action for example in SIGNALS} == {"open", "close", "move_stop"}
    validator("dead-letter").validate(json.loads(DeadLetter.decode(EXAMPLES[-1].encode()).encode()))


def test_the_manuals_spellings_have_their_keys():
    rows = re.findall(r"^\| `([A-Z0-9]+)` \| (.*) \|$", MANUAL, re.M)
    assert rows
    for key, spellings in rows:
        assert {symbol_key(spelling) for spelling in re.findall("`(.*?)`", spellings)} == {key}


CHANGES = [
    *({field: None} for field in READERS),
    *({field: value} for field in READERS if field not in ("created_at", "expires_in_s") for value in (5, True, [])),
    {"side": " BUY "},
    {"amount": "0,05"},
    {"amount": 0},
    {"stoploss": 1},
    {"created_at": "2026-12-31T09:30:00"},
]


@pytest.mark.parametrize("example", SIGNALS, ids=lambda example: json.loads(example)["id"])
def test_the_schema_and_the_parser_agree(example):
    schema = validator("signal")
    for change in CHANGES:
        fields = json.loads(example) | change
        try:
            accepted = bool(parse_signal(json.dumps(fields).encode()))
        except Invalid:
            accepted = False
        assert schema.is_valid(fields) == accepted, change
