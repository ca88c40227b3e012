"""The files in deploy/, and the programs and metrics that they rely on."""

import json
import os
import shutil
from typing import get_args

import pytest
import yaml

from app.config import Config
from app.core.records import Action, Outcome
from app.fleet.fleet import Fleet
from app.plugins.isolation import Kind
from app.service import Service
from classifier.verdict import Cause, Reason
from tests.support.process import ROOT

DEPLOY = ROOT / "deploy"
RULES = DEPLOY / "prometheus/alerts.yml"
LABEL_VALUES = {
    "outcome": set(Outcome),
    "action": set(Action),
    "reason": set(Reason),
    "cause": set(Cause),
    "kind": set(get_args(Kind)),
}


def read_yaml(path):
    return yaml.safe_load(path.read_text(encoding="utf-8"))


ALERTS = {rule["alert"]: rule for group in read_yaml(RULES)["groups"] for rule in group["rules"]}
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text(encoding="utf-8"))["panels"]


def program(name):
    if path := shutil.which(name):
        return path
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"{name} is not on PATH: .ci/run lists the Debian packages that the tests use")


async def registered_metrics():
    """{name: (type, labels)} of our metrics. Many have no sample yet, so the labels come from their declarations."""
    service = Service(Fleet(Config()))
    found = {}
    for collector in service.metrics.registry._collector_to_names:
        for family in collector.collect():
            if family.name.startswith("failwise_"):
                declaration = collector if hasattr(collector, "_labelnames") else family
                name = family.name + ("_total" if family.type == "counter" else "")
                found[name] = (family.type, set(declaration._labelnames))
    await service.aclose()
    return found
