import re
from pathlib import Path

from onceward_schemas.result import Reason, Status
from onceward_services.book.model.order import TRANSITIONS

DOCS = Path(__file__).parents[3] / "docs"


def test_the_table_of_states_is_the_one_that_the_code_uses():
    section = (DOCS / "internals/architecture.md").read_text().split("## An order's states")[1].split("\n## ")[0]
    rows = [re.findall(r"`(\w+)`", line) for line in section.splitlines() if line.startswith("| `")]
    assert {row[0]: set(row[1:]) for row in rows} == {state: moves for state, moves in TRANSITIONS.items() if moves}


def test_every_status_and_reason_is_explained():
    text = (DOCS / "reference/results.md").read_text() + (DOCS / "reference/signals.md").read_text()
    assert [code for code in (*Status, *Reason) if f"`{code}`" not in text] == []
