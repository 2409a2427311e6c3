import pytest

from onceward_infra.settings import Account, Settings
from onceward_schemas.message import to_json
from onceward_streams.intake import Arrival, route

LONG_NAME = "customer7f3a9c2e41d84b06a5"
SETTINGS = Settings(accounts={name: Account(name=name, venue="paper") for name in ("desk-north", LONG_NAME)})


def letter(**fields):
    signal = {"id": "s", "created_at": 1_800_000_000_000, "symbol": "BTCUSDT", "side": "long", "amount": 1} | fields
    *_, dead = route(SETTINGS, Arrival(to_json(signal), 0, 0, 1_800_000_000_000))[0]
    return dead


@pytest.mark.parametrize("field", ["account", "group"])
@pytest.mark.parametrize("name", ["binance-futures-sub01", "Desk_Nroth_Momentum_02"])
def test_a_mistyped_name_stands_in_its_dead_letter(field, name):
    dead = letter(**{field: name})
    assert name in dead.detail
    assert name in dead.payload


def test_a_configured_name_and_the_id_stay_when_something_else_is_wrong():
    signal_id = "0f8fad5b-d9cb-469f-a165-70867728950e"
    payload = letter(id=signal_id, account=LONG_NAME, amount="much").payload
    assert LONG_NAME in payload
    assert signal_id in payload


@pytest.mark.parametrize("field", ["account", "group"])
@pytest.mark.parametrize(
    "secret", ["correct-horse-battery-staple-1", "binance-9fK2mQ7xLp0ZrT5vB8nW", "0f8fad5b-d9cb-469f-a165-70867728950e"]
)
def test_a_secret_in_a_names_place_stays_hidden(field, secret):
    dead = letter(**{field: secret})
    assert secret[-12:] not in dead.detail + dead.payload


def test_the_same_shape_stays_hidden_in_any_other_field():
    assert "sub02" not in letter(account="binance-futures-sub01", meta={"note": "binance-futures-sub02"}).payload
