"""The reference tables say what the code does. tests/config holds the table of config keys."""

import re

from app.api.application import create_app
from app.config import Config
from app.fleet.fleet import Fleet
from app.server.reload import NEED_A_RESTART
from app.service import Service
from tests.deploy.parts import ALERTS, LABEL_VALUES, registered_metrics
from tests.docs.manual import code, rows
from tests.support.process import ROOT

METRICS = {name: row for row in rows("metrics.md", "Metrics and logs") for name in code(row[0])}


async def test_metrics_have_their_labels_and_types():
    documented = {name: (set(code(labels)), "Histogram" in meaning) for name, (_, labels, meaning) in METRICS.items()}
    registered = await registered_metrics()
    assert documented == {name: (labels, kind == "histogram") for name, (kind, labels) in registered.items()}


def test_labels_have_their_values():
    for name, label in {"requests": "outcome", "recoveries": "action", "plugin_errors": "kind"}.items():
        assert set(code(METRICS[f"failwise_{name}_total"][2])) == LABEL_VALUES[label]
    verdicts = set(code((ROOT / "docs/verdicts.md").read_text(encoding="utf-8").replace("```", "")))
    assert LABEL_VALUES["reason"] | LABEL_VALUES["cause"] <= verdicts


def route(method, path):
    return method, re.sub(r"\{.*?\}", "{}", path)


async def test_routes_are_those_that_are_served():
    service = Service(Fleet(Config()))
    paths = create_app(service).openapi()["paths"]
    await service.aclose()
    served = {route(method.upper(), path) for path, methods in paths.items() for method in methods}

    documented = set()
    for cell, _ in rows("api.md", "Routes"):
        for method, paths in re.findall(r"([A-Z]+)((?: /\S*)+)", " ".join(code(cell))):
            documented |= {route(method, path) for path in paths.split()}
    assert documented == served


def test_alerts_have_their_waits():
    table = rows("operations.md", "Prometheus, alerts and the dashboard")
    assert {name.strip("`"): wait for name, _, wait in table} == {name: rule["for"] for name, rule in ALERTS.items()}


def test_the_keys_that_need_a_restart():
    assert {key for keys, _ in rows("operations.md", "Live config") for key in code(keys)} == set(NEED_A_RESTART)


def test_every_package_is_among_the_folders():
    documented = {ROOT / folder.strip("`") for folder, _ in rows("architecture.md", "Folders")}
    packages = {file.parent for top in ("app", "engines") for file in (ROOT / top).glob("*/__init__.py")}
    assert packages - documented == set()
    assert [folder for folder in documented if not folder.is_dir()] == []
