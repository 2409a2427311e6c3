"""`[egress]` in the config, and the proxy URLs that it names. Nothing here connects."""

import pytest

from onceward_infra.egress import check_egresses, check_moves, read_egresses
from onceward_infra.errors import Refusal
from tests.infra.test_config import PAPER, load  # noqa: F401

ON_EU = PAPER + 'egress = "eu"\n'
PROXY = '[egress.eu]\nproxy_url_env = "PROXY"\n'
LOCAL = '[egress.eu]\nlocal_address = "127.0.0.2"\n'
URL = "http://me:hunter2@proxy.example:3128"


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("[egress.eu]\n", "egress.eu.proxy_url_env, proxy_url_file or local_address is required"),
        (PROXY + 'proxy_url_file = "f"', "both set"),
        (f'[egress.eu]\nproxy_url = "{URL}"', "egress.eu.proxy_url: a proxy's URL is a secret"),
        (f'[egress.eu]\nproxy_url_env = "{URL}"', "is a secret"),
        (f'[egress.eu]\nproxy_url_file = "{URL}"', "is a secret"),
        ('[egress.eu]\nproxy_url_file = "proxy.example:3128:me:hunter2"', "is a secret"),
        ('[egress.eu]\nproxy_url_file = "me:hunter2@proxy"', "is a secret"),
        ('[egress.eu]\nlocal_adress = "127.0.0.2"', "Did you mean local_address"),
        ('[egress.eu]\nlocal_address = "eth0"', "egress.eu.local_address must be one IP address"),
        ('[egress.eu]\nlocal_address = "127.0.0.2/8"', "no port or prefix length"),
        ('[egress.eu]\nlocal_address = "0.0.0.0"', "this machine's own"),
        ('[egress]\nlocal_address = "127.0.0.2"', r"must be a table, under a line \[egress.NAME\]"),
        ('egress = "eu"', r"must be a table, under a line \[egress.NAME\]"),
        (LOCAL.replace("eu", "default"), "instance.egress"),
        (LOCAL.replace("eu", '"e u"'), "letters, digits"),
        (LOCAL + LOCAL.replace("eu", "us"), "are the same address"),
        (PROXY + PROXY.replace("eu", "us"), "are the same address"),
        (LOCAL + PROXY.replace("eu", "EU"), "differ only by case"),
        (ON_EU, "accounts.main.egress must be the NAME of an .* has none"),
        (LOCAL + PAPER + f'egress = "{URL}"', "This config has eu"),
        (PAPER + 'local_address = "127.0.0.2"', r"belongs under \[egress.NAME\]"),
    ],
)
def test_a_wrong_egress_is_refused_with_the_cause(load, text, fault):  # noqa: F811
    with pytest.raises(Refusal, match=fault) as refusal:
        load(text)
    assert "hunter2" not in str(refusal.value)


def test_a_name_and_an_address_are_read_as_people_type_them(load):  # noqa: F811
    settings = load('[egress.eu]\nlocal_address = " [0:0::1] "\n' + PAPER + 'egress = " EU"\n')
    assert (settings.accounts["main"].egress, settings.egress["eu"].local_address) == ("eu", "::1")


@pytest.mark.parametrize(
    ("text", "scheme", "port", "password"),
    [
        (URL, "http", 3128, "hunter2"),
        (f' "{URL}/"\n', "http", 3128, "hunter2"),
        ("HTTPS://me:hunter2@Proxy.Example", "https", 443, "hunter2"),
        ("me:hunter2@proxy.example:80", "http", 80, "hunter2"),
        ("proxy.example:3128:me:hun:t@r2", "http", 3128, "hun:t@r2"),
        ("http://me:a@b/c#d?e:f@proxy.example:3128", "http", 3128, "a@b/c#d?e:f"),
        ("http://me:a%40b%25@proxy.example:3128", "http", 3128, "a@b%"),
        ("j.doe:123:4@proxy.example:3128", "http", 3128, "123:4"),
        ("proxy.example:3128", "http", 3128, None),
    ],
)
def test_a_proxy_url_is_read_as_people_paste_it(load, monkeypatch, text, scheme, port, password):  # noqa: F811
    monkeypatch.setenv("PROXY", text)
    egress = read_egresses(load(PROXY + ON_EU))["eu"]
    proxy = egress.proxy
    assert (proxy.scheme, proxy.host, proxy.port, proxy.password) == (scheme, "proxy.example", port, password)
    assert "proxy.example" not in repr(egress)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("socks5://me:hunter2@proxy.example:1080", "SOCKS is not supported"),
        ("http://me:hunter2", "must be like"),
        ("hunter2", "must be like"),
        ("http://me:hunter2@proxy.example:99999", "must be like"),
        ("http://me:hunter2@proxy.example:0", "must be like"),
        ("http://me:hunter2@proxy.example/proxy.pac", "must be like"),
        ("http://me:hunter2%C3%A9@proxy.example", "ASCII"),
        (f"{URL}\n{URL}", "one line"),
        (" ", "is empty"),
    ],
)
def test_a_wrong_proxy_url_refuses_a_start_only_if_no_account_has_a_way_out(load, monkeypatch, text, fault):  # noqa: F811
    monkeypatch.setenv("PROXY", text)
    check_egresses(load(PROXY + ON_EU + PAPER.replace("main", "other")))
    with pytest.raises(Refusal, match=fault) as refusal:
        check_egresses(load(PROXY + ON_EU))
    assert "egress.eu" in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_one_proxy_under_two_names_is_a_fault_of_the_second(load, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PROXY", URL)
    monkeypatch.setenv("OTHER", f"{URL}/")
    second = (PROXY + ON_EU).replace("eu", "us").replace("PROXY", "OTHER").replace("main", "other")
    egresses = read_egresses(load(PROXY + ON_EU + second))
    assert egresses["eu"].fault is None
    assert "same proxy as egress.eu" in egresses["us"].fault


def test_a_reload_does_not_move_an_account_to_an_egress_that_cannot_work(load, monkeypatch):  # noqa: F811
    monkeypatch.delenv("PROXY", raising=False)
    own, local, unset = load(PAPER), load(LOCAL + ON_EU), load(PROXY + ON_EU)
    for old, new in ((own, local), (local, own), (unset, unset), (load(""), unset)):
        check_moves(old, new)
    for old in (own, local):
        with pytest.raises(Refusal, match=r"'main' cannot use the egress 'eu'.*PROXY .* is not set"):
            check_moves(old, unset)
    with pytest.raises(Refusal, match=r"cannot send from 192\.0\.2\.1"):  # Reserved for examples, and only bound.
        check_moves(own, load(LOCAL.replace("127.0.0.2", "192.0.2.1") + ON_EU))
