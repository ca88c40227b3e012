"""The compose file and its parts agree with the service and with each other."""

import re

from app.commands.service.supervisors import STOP_WITHIN
from app.config import load_config
from app.plugins.isolation import Limits
from app.server.uvicorn import DRAIN
from tests.deploy.parts import DEPLOY, read_yaml
from tests.support.process import ROOT

COMPOSE = read_yaml(DEPLOY / "compose.yaml")
CONTAINER = COMPOSE["services"]["failwise"]


def test_every_supervisor_outwaits_the_longest_stop():
    waits = [STOP_WITHIN, int(CONTAINER["stop_grace_period"].removesuffix("s"))]
    assert min(waits) > DRAIN + Limits().drain_seconds + Limits().shutdown_seconds


def test_the_example_config_loads_with_no_variables():
    assert load_config(DEPLOY / "config/failwise.example.yaml", environ={}).models["coder"].targets


def test_compose_mounts_the_folder_that_the_image_reads():
    workdir = re.findall(r"(?m)^WORKDIR (.+)", (ROOT / "Dockerfile").read_text(encoding="utf-8"))[-1]
    source, target, _ = CONTAINER["volumes"][0].split(":")
    assert (DEPLOY / source).is_dir() and target == workdir


def test_compose_gives_prometheus_a_key_that_failwise_takes():
    (job,) = read_yaml(DEPLOY / "prometheus/prometheus.yml")["scrape_configs"]
    (secret,) = COMPOSE["services"]["prometheus"]["secrets"]
    assert job["authorization"]["credentials_file"] == f"/run/secrets/{secret}"
    keys = re.findall(r"\$\{(\w+):\?", CONTAINER["environment"]["FAILWISE_API_KEYS"])
    assert COMPOSE["secrets"][secret]["environment"] in keys
    assert job["static_configs"] == [{"targets": [f"failwise:{CONTAINER['ports'][0].rpartition(':')[2]}"]}]
