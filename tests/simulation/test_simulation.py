from unittest.mock import patch

import pytest

from tests.simulation.guards import WITHOUT
from tests.simulation.run import run


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_the_promises_hold(first):
    assert {seed: found for seed in range(first, first + 50) if (found := run(seed).violations)} == {}


def test_skipping_lots_at_rest_changes_no_decision():
    skipping = [run(seed).fingerprint for seed in range(20)]
    with patch("onceward_services.book.plan._depends_on_nothing_else", return_value=False):
        assert [run(seed).fingerprint for seed in range(20)] == skipping


def test_a_seed_replays_exactly():
    first, other, again = run(3), run(4), run(3)
    assert first.fingerprint == again.fingerprint != other.fingerprint


@pytest.mark.parametrize(
    ("guard", "likely", "harm"),
    [
        ("offset-check", 75, "doubled entry"),
        ("pinned-deadline", 38, "was not_placed, and has an order"),
        ("window-check", 19, "within the window"),
        ("wait-before-not-placed", 58, "was not_placed, and has an order"),
        ("stale-correction-check", 39, "contradicted"),
    ],
)
def test_it_notices_a_missing_guard(guard, likely, harm):
    """Searches on from a seed that showed the harm, since a change to the services' timing can spoil that one."""
    with WITHOUT[guard]():
        seed = next(
            (seed for seed in range(likely, 1000) if any(harm in found for found in run(seed).violations)), None
        )
    assert seed is not None
    assert run(seed).violations == []
