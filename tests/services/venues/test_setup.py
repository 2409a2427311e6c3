"""The config of each venue's account. Nothing here connects."""

from urllib.parse import urlsplit

import pytest

from onceward_infra.config import load_settings
from onceward_infra.errors import Refusal
from onceward_infra.secrets import check_credentials, credentials
from onceward_services.venues.registry import adapter_of
from onceward_services.venues.transport.wire import Request, new_http_client

KEY = 'api_key_env = "KEY"\nmax_order_notional = 100\n'
PAIR = KEY + 'secret_env = "KEY"\n'
OANDA = KEY + 'venue = "oanda"\naccount_id = "101-1"\n'
NETWORKS = {
    "binanceusdm": (PAIR, "fapiPrivate", "fapi.binance.com", "demo-fapi.binance.com"),
    "binance": (PAIR, "private", "api.binance.com", "testnet.binance.vision"),
    "bybit": (PAIR, "private", "api.bybit.com", "api-testnet.bybit.com"),
    "okx": (PAIR + 'passphrase_env = "KEY"\n', "private", "www.okx.com", "www.okx.com"),
    "oanda": (KEY + 'account_id = "101-1"\n', "", "api-fxtrade.oanda.com", "api-fxpractice.oanda.com"),
}


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "key")

    def load(text):
        (tmp_path / "onceward.toml").write_text(f"[accounts.main]\n{text}")
        return load_settings(tmp_path / "onceward.toml")

    return load


@pytest.mark.parametrize("name", NETWORKS)
async def test_testnet_changes_where_requests_go(load, name):
    keys, api, *hosts = NETWORKS[name]
    async with new_http_client() as session:
        for testnet, host in zip(("false", "true"), hosts, strict=True):
            account = load(f'venue = "{name}"\ntestnet = {testnet}\n{keys}').accounts["main"]
            kind = adapter_of(account)
            wire = kind.wire.open(kind.exchange_id, None, session, credentials(account))
            assert urlsplit(wire.locate(Request("GET", api, "path", {}))).hostname == host
            if name == "okx":  # It has one host, and a header.
                assert ("x-simulated-trading" in wire._client.headers) == account.testnet


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (PAIR + 'venue = "okx"', "passphrase_env or passphrase_file is required"),
        (PAIR + 'venue = "okx"\npassphrase = "hunter2"', "secrets never stand in the config"),
        (KEY + 'venue = "oanda"', "account_id is required"),
        (OANDA + 'secret_env = "KEY"', "OANDA has no secret"),
        (OANDA + 'on_unprotected = "alert"', "never kept without a stop"),
        (OANDA + '[policy]\non_unprotected = "alert"', "never kept without a stop"),
        (PAIR + 'venue = "bybit"\naccount_id = "1"', "for OANDA only"),
        ('venue = "paper"\ntestnet = true', "no test network"),
    ],
)
def test_a_wrong_account_is_refused_with_the_cause(load, text, fault):
    with pytest.raises(Refusal, match=fault):
        load(text)


def test_one_oanda_token_may_serve_two_accounts_but_no_account_twice(load):
    check_credentials(load(f"{OANDA}[accounts.other]\n{OANDA.replace('101-1', '101-2')}"))
    with pytest.raises(Refusal, match="the same account_id"):
        check_credentials(load(f"{OANDA}[accounts.other]\n{OANDA}"))
