from random import Random

import pytest

from tests.fuzz.parsers import PARSERS

QUICK_SEEDS = 500


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input_gets_only_clean_refusals(name):
    for seed in range(QUICK_SEEDS):
        try:
            PARSERS[name](Random(seed))
        except Exception as error:
            pytest.fail(f"Seed {seed} raised {error!r}")
