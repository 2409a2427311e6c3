"""What `onceward certify` asks before it trades, and how it exits. tests/e2e/test_certify.py runs it whole."""

import asyncio
from pathlib import Path

import pytest

from onceward_infra.errors import Refusal
from onceward_services.cli.certify import _agree, _print_table, _status_of
from onceward_services.operations.certify.certificate import Certificate, Cost, Finding
from tests.services.cli.test_offline import assert_refused, config, onceward  # noqa: F401

COST = Cost(symbol="ETH/USDT", live=True, orders=43, notional="624.000", fees="0.62", currency="USDT")
STATED = "up to 43 orders on ETH/USDT, which buy and sell up to 624 USDT in all, for about 0.62 USDT in fees"


async def test_real_money_needs_the_flag_and_is_told_the_cost_either_way(capsys):
    stop = asyncio.Event()
    stop.set()  # As by Ctrl-C, which ends the wait before the first order.
    with pytest.raises(Refusal, match=f"{STATED}.*add --live"):
        await _agree(False, stop, COST)
    await _agree(True, stop, COST)
    assert STATED in capsys.readouterr().err


@pytest.mark.parametrize(
    ("finding", "left", "status"),
    [
        ({"verdict": "not_tried"}, (), 0),
        ({"verdict": "not_tried", "inconclusive": True}, (), 4),
        ({"verdict": "failed"}, (), 1),
        ({"verdict": "failed"}, ("Still held: long 1 ETH/USDT.",), 3),
    ],
)
def test_the_exit_status_and_the_table_say_the_worst(finding, left, status, capsys):
    findings = [Finding(belief="fees", claim="A claim.", detail="Seen.", **finding)]
    certificate = Certificate(account="ann", venue="okx", cost=COST, findings=findings, left=left, dust=0)
    assert _status_of(certificate, was_stopped=False) == status
    _print_table(certificate)
    assert capsys.readouterr().out.splitlines()[-1].strip() == (
        left[0] if left else "Nothing that the run opened or placed on ETH/USDT is left."
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--account", "mian"], "Did you mean main?"),
        (["--account", "main", "--save", "onceward.toml"], "holds something other than a saved run"),
        (["--account", "main", "--save", "no/folder/run.jsonl"], "Cannot write"),
    ],
)
def test_bad_options_are_refused_before_anything_is_asked(onceward, config, options, cause):  # noqa: F811
    assert_refused(onceward("certify", *options), cause)
    assert Path(config).read_text().startswith("[kafka]")
