"""A price range is told only from candles that leave out no minute."""

import pytest

from onceward_services.venues.candles import MINUTE_MS, range_of

SINCE, NOW = 10 * MINUTE_MS + 30_000, 12 * MINUTE_MS + 5_000
LOWS = {9: "50", 10: "97", 11: "96", 12: "99"}


def rows(minutes):
    return [[minute * MINUTE_MS, "100", "101", LOWS[minute], "100"] for minute in minutes]


def test_earlier_minutes_do_not_widen_it():
    assert range_of(rows(LOWS), SINCE, NOW) == (96, 101)


def test_the_minute_before_counts_when_a_clock_error_could_put_the_start_in_it():
    assert range_of(rows(LOWS), 10 * MINUTE_MS + 200, NOW) == (50, 101)


@pytest.mark.parametrize("minutes", [(), (11, 12), (10, 12), (10, 11)], ids=["none", "first", "middle", "running"])
def test_with_a_candle_missing_it_cannot_be_told(minutes):
    assert range_of(rows(minutes), SINCE, NOW) is None
