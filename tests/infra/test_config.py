from decimal import Decimal
from pathlib import Path

import pytest

from onceward_infra.config import load_settings
from onceward_infra.config.messages import KEYS_BY_TABLE
from onceward_infra.errors import Refusal
from onceward_infra.secrets import Credentials, check_credentials, credentials
from onceward_schemas.signal import Level

SECRET = "vmPUZE6mv9SD5VNHk4HlWFsOr6aKE2zvsw0MuIgw"
PAPER = '[accounts.main]\nvenue = "paper"\n'
VENUE = '[accounts.main]\nvenue = "binanceusdm"\n'
KEYS = 'api_key_env = "MAIN_KEY"\nsecret_file = "keys/main"\n'
LIVE = VENUE + KEYS + "max_order_notional = 1000\n"
SASL = """[kafka]
bootstrap_servers = "localhost:9092,kafka.example:9092"
security_protocol = "SASL_PLAINTEXT"
sasl_username = "me"
sasl_password_env = "PASSWORD"
"""


@pytest.fixture
def load(tmp_path):
    def load(text, encoding="utf-8"):
        (tmp_path / "onceward.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "onceward.toml")

    return load


def test_an_account_lays_its_keys_over_the_policy(load, tmp_path):
    policy = '[policy]\ndefault_stop_loss = " 2.5 %"\ndedup_window_s = 5\nmax_daily_loss = 0.1\n'
    settings = load(policy + LIVE + 'dedup_window_s = 0\ngroups = ["a", " a"]\n')
    main = settings.accounts["main"]
    assert (settings.policy.dedup_window_s, main.policy.dedup_window_s) == (5, 0)
    assert main.policy.default_stop_loss == Level(value=Decimal("2.5"), relative=True)
    assert (main.policy.max_order_notional, main.policy.max_daily_loss) == (1000, Decimal("0.1"))
    assert (settings.data_dir, main.secret_file) == (tmp_path / ".onceward", tmp_path / "keys/main")
    assert settings.groups == {"a": ["main"]}


def test_a_config_as_people_save_and_type_it_means_the_same(load):
    clean = load('[kafka]\nbootstrap_servers = "a:1,b:2"\n' + PAPER + 'base_url = "http://localhost:9000"\n')
    typed = '[kafka]\nbootstrap_servers = ["a:1", " b:2"]\n' + PAPER.replace("paper", " Paper")
    assert load((typed + 'base_url = "HTTP://LocalHost:9000/"\n').replace("\n", "\r\n"), "utf-8-sig") == clean


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[policy]\ndedup_windows = 3", "policy.dedup_windows. Did you mean dedup_window_s?"),
        (f'[kafka]\nsasl_password = "{SECRET}"', "never stand in the config. Use sasl_password_env"),
        (f'[kafka]\nsasl_password_env = "{SECRET}"', "sasl_password_env seems to hold the secret itself"),
        ('[kafka]\nsecurity_protocol = "TLS"', "kafka.security_protocol must be 'PLAINTEXT', 'SSL'"),
        ('[kafka]\nsecurity_protocol = "ssl"', "kafka.bootstrap_servers is required with SSL"),
        ('[kafka]\nssl_ca_file = "ca.pem"', 'ssl_ca_file has no effect over PLAINTEXT. Set security_protocol = "SSL"'),
        ('[kafka]\nsasl_username = "me"', 'Set security_protocol = "SASL_SSL"'),
        (SASL, "kafka.sasl_mechanism is required"),
        (SASL + 'sasl_mechanism = "plain"', "would send the password unencrypted"),
        (
            SASL.replace("_PLAINTEXT", "_SSL") + 'sasl_mechanism = "PLAIN"\nssl_key_file = "k"',
            "ssl_cert_file is required",
        ),
        ("[kafak]", "Did you mean kafka?"),
        ('[kafka]\ndata_dir = "x"', "belongs under the top of the file"),
        ('"a\\nb" = 1', "Unknown key 'a\\nb'"),
        (PAPER + "max_order_notionl = 1", "accounts.main.max_order_notionl. Did you mean max_order_notional?"),
        (PAPER + "[accounts.main.policy]", "Unknown key accounts.main.policy"),
        (PAPER + f'api_key = "{SECRET}"', "accounts.main.api_key: secrets never stand in the config"),
        (PAPER + f'secret_env = "{SECRET}"', "secret_env seems to hold the secret itself"),
        (PAPER + f'api_key_file = "{SECRET}"', "api_key_file seems to hold the secret itself"),
        (PAPER + f"secret = {SECRET}", "not valid TOML"),
        (PAPER + 'api_key_env = "$KEY"', "api_key_env must be the name of an environment variable"),
        (PAPER + 'api_key_env = "KEY"', "secret_env or secret_file is required"),
        (LIVE + 'api_key_file = "key"', "api_key_env and api_key_file are both set"),
        (VENUE + KEYS, "accounts.main.max_order_notional is required"),
        (VENUE + "max_order_notional = 1", "api_key_env or api_key_file is required"),
        ("[accounts.main]", "accounts.main.venue is required"),
        ('[accounts]\nvenue = "paper"', "under a line [accounts.NAME]"),
        ('[[accounts]]\nvenue = "paper"', "under a line [accounts.NAME]"),
        (PAPER + 'base_url = "localhost:9000"', "base_url must be a scheme"),
        (PAPER + 'base_url = "https://venue.invalid:x"', "base_url must be a scheme"),
        (PAPER + 'base_url = "https://venue.invalid/api"', "base_url replaces only the origin"),
        (PAPER + f'base_url = "https://me:{SECRET}@venue.invalid"', "base_url must not hold"),
        (PAPER + 'base_url = "http://127.0.0.1.venue.invalid"', "base_url would send the API key unencrypted"),
        (PAPER + 'groups = "followers"', "groups must be a list"),
        (PAPER + PAPER.replace("main", "Main"), "'main' and 'Main' differ only by case or spaces"),
        (PAPER + PAPER.replace("main", '"ma in"'), "differ only by case or spaces"),
        (PAPER.replace("main", '"main "'), "no spaces around it"),
        (PAPER + "protect_within_s = -1", "accounts.main.protect_within_s must be greater than 0"),
        ('[kafka]\ntopic_prefix = "a b"', "kafka.topic_prefix must be"),
        ('[kafka]\nbootstrap_servers = "http://a:1"', "kafka.bootstrap_servers must look like"),
        ("[kafka]\nbootstrap_servers = 9092", "kafka.bootstrap_servers must look like"),
        ("[kafka]\npartitions = true", "kafka.partitions cannot be true or false"),
        ("[policy]\nmax_signal_age_s = nan", "policy.max_signal_age_s must be"),
        ("[policy]\nsend_window_s = nan", "policy.send_window_s must be"),
        ('[policy]\nmax_daily_loss = "NaN"', "policy.max_daily_loss must be a finite number"),
        ('[policy]\nmax_daily_loss = "1,000"', "policy.max_daily_loss must be a plain number"),
        ("[policy]\ndefault_stop_loss = 2", "policy.default_stop_loss must be a percentage"),
        ('[policy]\ndefault_stop_loss = "0%"', "policy.default_stop_loss must be a percentage"),
        ('[policy]\non_unprotected = "wait"', "policy.on_unprotected must be 'close' or 'alert'"),
        ("alerts = true", "alerts must be a table, under a line [alerts]"),
        ("policy = 3\n" + PAPER + "break_even = true", "policy must be a table"),
        ("data_dir = 3", "data_dir must be a path"),
    ],
)
def test_a_fault_is_one_line_that_names_its_key(load, text, says):
    with pytest.raises(Refusal) as refused:
        load(text)
    message = str(refused.value)
    assert says in message
    assert "\n" not in message
    assert SECRET not in message


def test_a_file_that_cannot_be_read_is_refused(load, tmp_path):
    with pytest.raises(Refusal, match="onceward init"):
        load_settings(tmp_path / "missing.toml")
    with pytest.raises(Refusal, match="Save it as UTF-8"):
        load(PAPER, "utf-16")


def test_credentials_are_read_late_trimmed_and_never_shown(load, tmp_path, monkeypatch):
    monkeypatch.delenv("MAIN_KEY", raising=False)
    account = load(LIVE).accounts["main"]
    with pytest.raises(Refusal, match=r"MAIN_KEY .* is not set"):
        credentials(account)
    monkeypatch.setenv("MAIN_KEY", " key\n")
    with pytest.raises(Refusal, match=r"keys/main .* cannot be read"):
        credentials(account)
    (tmp_path / "keys").mkdir()
    (tmp_path / "keys/main").write_text(SECRET + "\r\n", encoding="utf-8-sig")
    assert credentials(account) == Credentials("key", SECRET)
    assert SECRET not in f"{credentials(account)} {credentials(account)!r}"
    monkeypatch.setenv("MAIN_KEY", f"key\n{SECRET}")
    with pytest.raises(Refusal, match=r"MAIN_KEY .* must hold one line") as refused:
        credentials(account)
    assert SECRET not in str(refused.value)


def test_a_paper_account_needs_no_keys(load):
    assert credentials(load(PAPER.replace("main", '"a/b"')).accounts["a/b"]) == Credentials("a%2Fb", "paper-a%2Fb")


def test_two_accounts_may_share_a_key_only_on_different_endpoints(load, monkeypatch):
    monkeypatch.setenv("MAIN_KEY", SECRET)
    main = LIVE.replace('secret_file = "keys/main"', 'secret_env = "MAIN_KEY"')
    both = main + main.replace("accounts.main", "accounts.other")
    check_credentials(load(both + 'base_url = "http://127.0.0.1:1"'))
    with pytest.raises(Refusal, match="'main' and 'other' have the same API key"):
        check_credentials(load(both))


def test_the_manual_has_every_key_and_its_example_loads(load):
    manual = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text()
    keys = {key for table in KEYS_BY_TABLE.values() for key in table}
    assert {key for key in keys if f"`{key}`" not in manual and f"`[{key}" not in manual} == set()
    assert set(load(manual.split("```toml")[1].split("```")[0]).accounts) == {"practice", "main"}
