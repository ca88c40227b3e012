"""The scrape config, the alerts and the dashboard, against Prometheus itself."""

import re
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from app.core.records import Tokens
from tests.deploy.parts import ALERTS, DEPLOY, LABEL_VALUES, PANELS, RULES, program, read_yaml, registered_metrics
from tests.support.chat import answer, conversation
from tests.support.process import Server, eventually, free_port
from tests.support.proxy import backend
from tests.support.simulator import MemoryRefusal, Reply

CASES = Path(__file__).with_name("alerts.test.yml")
TARGETS = [target for panel in PANELS for target in panel["targets"]]
QUERIES = [rule["expr"] for rule in ALERTS.values()] + [target["expr"] for target in TARGETS]
ABSENT_WHILE_ALL_IS_WELL = ("failwise_target_set_aside", "failwise_backend_turn_tokens", "failwise_target_load_seconds")


def promtool(*args, stdin=""):
    result = subprocess.run([program("promtool"), *args], input=stdin, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


class Prometheus(Server):
    """Runs the shipped config, with the test's own address and key file, and quicker."""

    def __init__(self, folder, proxy):
        config = read_yaml(DEPLOY / "prometheus/prometheus.yml")
        config["global"] = dict.fromkeys(config["global"], "250ms")
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        (job,) = config["scrape_configs"]
        job["static_configs"] = [{"targets": [f"127.0.0.1:{proxy.port}"]}]
        self.key_file = folder / "key"
        self.key_file.write_text(f"{proxy.key}\n")
        job["authorization"]["credentials_file"] = str(self.key_file)
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        port = free_port()
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
        super().__init__([program("prometheus"), *flags], port, folder / "prometheus.log", cwd=folder)

    async def _is_healthy(self):
        assert self.process.poll() is None, self.log
        try:
            return (await self.http.get("/-/ready")).is_success
        except httpx.TransportError:
            return False

    async def query(self, expression):
        in_grafana = re.sub(r"\$__(rate_interval|range)\b", "5m", expression)
        reply = (await self.http.post("/api/v1/query", data={"query": in_grafana})).json()
        assert reply["status"] == "success", f"{expression}: {reply}"
        return reply["data"]["result"]


@pytest.fixture
async def scraped(box, serve, tmp_path):
    program("prometheus")
    a, b = await box("omlx"), await box()
    paid = {"cloud": backend(await box(models={"f": 8192}), paid={"daily_tokens": 1000})}
    proxy = await serve(a, b, backends=paid, api_keys=["metrics-key"], plugins=["no_such_plugin"])
    a.fail(MemoryRefusal(), times=None)
    choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 3000, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 200}}
    b.fail(Reply(200, {"choices": [choice], "usage": usage}))
    await proxy.chat(conversation(3000))  # it is recovered, and large enough to leave a wall
    await answer(proxy, True)
    prometheus = Prometheus(tmp_path, proxy)
    try:
        yield proxy, b, await prometheus.start()
    finally:
        await prometheus.close()


async def test_prometheus_scrapes_with_a_key_and_runs_every_query(scraped):
    proxy, b, prometheus = scraped
    await eventually(lambda: prometheus.query("sum(failwise_requests_total) == 2"), timeout=60)
    await answer(proxy, True)  # a rate needs a series that grows after its first sample
    await eventually(lambda: prometheus.query("sum(failwise_requests_total) == 3"))
    promtool("check", "metrics", stdin=(await proxy.http.get("/metrics")).raise_for_status().text)

    for rule in ALERTS.values():
        await prometheus.query(rule["expr"])
    for target in TARGETS:
        series = await prometheus.query(target["expr"])
        assert series or any(name in target["expr"] for name in ABSENT_WHILE_ALL_IS_WELL), target["expr"]

    await b.stop()
    await eventually(lambda: prometheus.query('ALERTS{alertname="FailwiseBackendDown",backend="b"}'))
    assert await prometheus.query("up == 1")
    prometheus.key_file.write_text("another-key")
    await eventually(lambda: prometheus.query('ALERTS{alertname="FailwiseDown",instance!=""}'))


def test_promtool_passes_the_rules_and_their_cases():
    promtool("check", "rules", RULES)
    promtool("test", "rules", CASES)


def test_every_alert_has_a_firing_case_and_a_quiet_one():
    cases = [case for test in read_yaml(CASES)["tests"] for case in test["alert_rule_test"]]
    covered = {(case["alertname"], bool(case["exp_alerts"])) for case in cases}
    assert covered == {(name, fires) for name in ALERTS for fires in (True, False)}


async def test_queries_name_only_metrics_labels_and_values_that_exist():
    series = {"up": {"job"}}
    for name, (kind, labels) in (await registered_metrics()).items():
        series |= {f"{name}_bucket": labels | {"le"}} if kind == "histogram" else {name: labels}

    for query in QUERIES:
        names = set(re.findall(r"\b(?:failwise_\w+|up)\b", query))
        assert names and names <= series.keys(), query
        matchers = re.findall(r'(\w+)(?:=~|!~|!=|=)"(.*?)"', query)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"\bby \((.*?)\)", query)))
        assert all({*grouped, *dict(matchers)} <= series[name] for name in names), query
        known = LABEL_VALUES | ({"kind": set(Tokens._fields)} if "failwise_tokens_total" in names else {})
        for label, values in matchers:
            assert label == "job" or set(values.split("|")) <= known[label], query
