"""What can be checked of infra/ without a container engine. `make lint-deploy` runs the formats' own linters."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml

from onceward_infra.config import load_settings
from onceward_services.cli.main import SERVICES
from onceward_services.operations.paging.causes import TITLES

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"


def read(path):
    return yaml.safe_load((INFRA / path).read_text())


RULES = read("onceward_infra/prometheus/rules.yaml")["groups"][0]["rules"]


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool, from Debian's prometheus, is not installed")
@pytest.mark.parametrize("command", ["check config prometheus.yaml", "test rules rules.test.yaml"])
def test_promtool_passes(command):
    done = subprocess.run(["promtool", *command.split()], cwd=INFRA / "prometheus", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool, from Debian's prometheus, is not installed")
def test_the_dashboard_counts_the_first_result_of_a_new_venue_or_reason(tmp_path):
    panels = json.loads((INFRA / "onceward_infra/grafana/onceward.json").read_text())["panels"]
    queries = (target["expr"] for panel in panels for target in panel.get("targets", ()))
    [query] = (each for each in queries if "onceward_results_total" in each)
    query = query.replace("$__rate_interval_ms", "120000").replace("$__rate_interval", "2m")
    series = {'status="denied"': "0 0 0 0 0 0 0", 'status="denied",venue="okx",reason="halted"': "_ _ _ 1 1 1 1"}
    test = {
        "interval": "1m",
        "input_series": [{"series": f"onceward_results_total{{{key}}}", "values": series[key]} for key in series],
        "promql_expr_test": [
            {"expr": query, "eval_time": "3m", "exp_samples": [{"labels": '{status="denied"}', "value": 0.5}]},
            {"expr": query, "eval_time": "6m", "exp_samples": []},
        ],
    }
    (tmp_path / "test.yaml").write_text(yaml.safe_dump({"tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", tmp_path / "test.yaml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_built_wheel_exports_the_rules_and_the_dashboard(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for what, path in (("rules", "prometheus/rules.yaml"), ("dashboard", "grafana/onceward.json")):
        with (site / "onceward_infra" / path).open("ab") as file:
            file.write(b"\n")  # Tells the wheel's copy from the repository's.
        export = [sys.executable, "-m", "onceward_services.cli", "export", what]
        env = os.environ | {"PYTHONPATH": str(site)}
        printed = subprocess.check_output(export, cwd=tmp_path, env=env)
        subprocess.run([*export, "--output", what], cwd=tmp_path, env=env, check=True)
        assert printed == (tmp_path / what).read_bytes() == (INFRA / "onceward_infra" / path).read_bytes() + b"\n"


def test_compose_mounts_the_packages_rules_and_dashboard_where_they_are_looked_for():
    services = read("compose.yaml")["services"]
    [rules] = read("prometheus/prometheus.yaml")["rule_files"]
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    for name, path in (("prometheus", Path(os.path.normpath(f"/etc/prometheus/{rules}"))), ("grafana", Path(home))):
        sources = {mount.split(":")[1]: mount.split(":")[0] for mount in services[name]["volumes"]}
        assert (INFRA / sources[str(path.parent)] / path.name).is_file()


def test_every_rule_is_seen_to_fire():
    checks = [check for test in read("prometheus/rules.test.yaml")["tests"] for check in test["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == {rule["alert"] for rule in RULES}


def test_the_runbook_has_an_entry_for_every_rule_and_every_page():
    runbook = (ROOT / "docs/guides/runbook.md").read_text()
    anchors = {rule["annotations"]["runbook"].partition("#")[2] for rule in RULES} - {"{{ $labels.code }}"}
    assert set(re.findall(r"^### `(\w+)`$", runbook, re.MULTILINE)) == anchors | TITLES.keys()
    assert [rule["alert"] for rule in RULES if rule["alert"] not in runbook] == []


def test_the_compose_config_loads_and_fits_its_containers():
    settings, services = load_settings(INFRA / "compose/onceward.toml"), read("compose.yaml")["services"]
    assert all(services[name]["command"] == ["run", name] for name in SERVICES)
    assert all(port.startswith("127.0.0.1:") for service in services.values() for port in service.get("ports", ()))
    assert settings.kafka.bootstrap_servers in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"]
    assert settings.http.token_env in services["gateway"]["environment"]
    assert settings.accounts["main"].base_url.rpartition(":")[2] in services["paper"]["command"]
    [scraped] = read("prometheus/prometheus.yaml")["scrape_configs"][0]["static_configs"]
    assert f"dedup:{settings.http.metrics_port}" in scraped["targets"]


def test_the_charts_config_loads_and_so_does_the_example_in_the_docs(tmp_path):
    values = read("helm/onceward/values.yaml")
    example = yaml.safe_load(
        re.search(r"```yaml\n(.*?)```", (ROOT / "docs/guides/deployment.md").read_text(), re.DOTALL)[1]
    )
    for each in (values, example):
        (tmp_path / "onceward.toml").write_text(each["config"])
        http = load_settings(tmp_path / "onceward.toml").http
        assert (http.host, str(http.token_file.parent)) == ("0.0.0.0", "/etc/onceward-secrets")
    assert values["services"].keys() == SERVICES.keys()
