"""What `trades` and `pnl` take, and what they give a spreadsheet."""

import csv
import io
from datetime import UTC, datetime

import pytest

from onceward_infra.errors import Refusal
from onceward_services.operations.history import spreadsheet
from onceward_services.operations.history.selection import period

NAMES = ("--since", "--until")


def cells(**row):
    text = (spreadsheet.header(row) + spreadsheet.lines([*row], [row])).decode("utf-8-sig")
    [read] = csv.DictReader(io.StringIO(text, newline=""))
    return read


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-2", "@SUM(A1)", " =cmd|' /C calc'!A0", "\t=1", "007", "1e5", "3-4", "TRUE", "'a", "9" * 20]
)
def test_what_a_spreadsheet_would_work_out_or_convert_stays_text(text):
    assert cells(signal_id=text, strategy=text) == {"signal_id": f"'{text}", "strategy": f"'{text}"}


@pytest.mark.parametrize("text", ["alpha-1", "3f9a01", 'a,"b";=c\nd', "größe 日本"])
def test_other_text_is_left_as_it_is(text):
    assert cells(signal_id=text) == {"signal_id": text}


def test_figures_stay_numbers_and_what_is_unknown_is_empty():
    row = cells(pnl="-12.5", fees=None, lots=0, closed_at="2026-12-31T09:30:01.250000Z", other_fees=[])
    assert row == {"pnl": "-12.5", "fees": "", "lots": "0", "closed_at_utc": "2026-12-31 09:30:01", "other_fees": ""}


@pytest.mark.parametrize(
    "since", ["2026-12-01Z", " 2026-12-01 utc", "2026-12-01T01:00+01:00", "2026-12-01 00:00:00Z", "1796083200"]
)
def test_a_range_has_its_first_and_its_last_day(since):
    days = (datetime(2026, 12, 1, tzinfo=UTC), datetime(2027, 1, 1, tzinfo=UTC))
    assert period(since, "2026-12-31Z", NAMES) == tuple(day.timestamp() * 1000 for day in days)


def test_a_day_can_have_an_offset():
    assert period("2026-12-01+01:00", None, NAMES)[0] == (1796083200 - 3600) * 1000


@pytest.mark.parametrize(
    ("since", "until", "cause"),
    [
        ("2026-12-01", None, "--since has no time zone. Write 2026-12-01Z"),
        (None, "2026-12-01 09:30", "--until has no time zone"),
        ("01/12/2026", None, "--since must be ISO 8601"),
        ("2026-13-01Z", None, "--since must be ISO 8601"),
        ("2026-12-02Z", "2026-12-01T09:00Z", "range is empty: --since is 2026-12-02 00:00:00 UTC, which is not before"),
    ],
)
def test_a_bad_time_or_range_names_its_cause(since, until, cause):
    with pytest.raises(Refusal, match=cause):
        period(since, until, NAMES)
