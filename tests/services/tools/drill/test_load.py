from collections import Counter
from random import Random

import pytest

from onceward_schemas.parsing import signal_from
from onceward_schemas.policy import Policy
from onceward_services.paper.injector import Injector
from onceward_services.paper.messages import Call
from onceward_services.tools.drill import faults, load
from onceward_services.tools.drill.plan import DrillPlan
from onceward_services.tools.drill.venues import VENUES


def cues_of(plan):
    return load.cues(plan, load.price_path(plan))


def sizes_an_open(fields):
    return "amount" in fields and "action" not in fields


def test_the_seed_decides_the_load():
    assert cues_of(DrillPlan(seed=3)) == cues_of(DrillPlan(seed=3)) != cues_of(DrillPlan(seed=4))


def test_the_default_load_is_valid_and_uses_the_whole_contract():
    cues = cues_of(DrillPlan())
    signals = [signal_from(cue.fields | {"created_at": 1_800_000_000 + cue.created_s}) for cue in cues]
    assert len(signals) > len({signal.id for signal in signals}) == DrillPlan.signals
    assert {signal.action for signal in signals} == {"open", "close", "cancel", "move_stop", "move_target"}
    assert {name for cue in cues for name in cue.fields} >= {
        *("group", "amount", "notional", "equity_percent", "risk_percent", "price", "expires_in_s"),
        *("take_profit", "break_even", "allow_repeat", "percent", "lot", "strategy", "trailing_stop", "leverage"),
    }


def test_no_two_signals_ask_one_account_for_the_same_amount():
    plan = DrillPlan(signals=3000, accounts=4)
    opens = {cue.fields["id"]: cue.fields for cue in cues_of(plan) if sizes_an_open(cue.fields)}.values()
    asked = Counter(
        (account, fields["symbol"], fields["amount"])
        for fields in opens
        for account, group in plan.group_of.items()
        if account == fields.get("account") or group == fields.get("group")
    )
    assert set(asked.values()) == {1}


def test_the_load_asks_a_venue_only_for_what_it_has():
    spot, forex = ([cue.fields for cue in cues_of(DrillPlan(venue=venue))] for venue in ("binance", "oanda"))
    assert {fields["side"] for fields in spot} == {"long"}
    assert {len(fields.get("take_profit", ())) for fields in spot + forex} == {0, 1}
    assert {fields["symbol"] for fields in forex} == {"EURUSD", "USDJPY"}
    assert min(fields["amount"] for fields in forex if sizes_an_open(fields)) > 1000


@pytest.mark.parametrize(("venue", "bans_the_address"), [("okx", True), ("bybit", False)])
def test_an_address_is_banned_only_where_that_passes_quickly(venue, bans_the_address):
    names = {spell.fault.name for spell in faults.spells(DrillPlan(venue=venue), Policy())}
    assert ("address ban" in names) == bans_the_address


@pytest.mark.parametrize("venue", ["binanceusdm", "oanda"])
@pytest.mark.parametrize("operation", ["entry", "stop", "look_up"])
def test_the_rules_hit_the_share_that_was_asked_for(operation, venue):
    injector = Injector(lambda: 0, Random(1))
    for rule in faults.rules(40, Policy(), VENUES[venue]):
        injector.add(rule)
    call = Call(request=None, account="ann", operation=operation, params={}, symbol=None, client_id=None)
    assert sum(injector.draw(call) is not None for _ in range(4000)) / 4000 == pytest.approx(0.4, abs=0.025)
