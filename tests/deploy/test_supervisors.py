"""The launchd, systemd and compose files agree with the service and with each other."""

import configparser
import plistlib
import re
import shlex
import signal
import sys

import yaml

from app.config import load_config
from app.plugins.isolation import Limits
from app.server.uvicorn import DRAIN
from tests.deploy.parts import DEPLOY, read_yaml
from tests.support.chat import QUESTION, text_of
from tests.support.process import ROOT, Server, eventually, free_port
from tests.support.simulator import TEXT

PLIST = plistlib.loads((DEPLOY / "local.failwise.plist").read_bytes())
COMPOSE = read_yaml(DEPLOY / "compose.yaml")
CONTAINER = COMPOSE["services"]["failwise"]


def unit():
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(DEPLOY / "failwise.service", encoding="utf-8")
    return parser["Service"]


def test_every_supervisor_outwaits_the_longest_stop():
    waits = [PLIST["ExitTimeOut"], int(unit()["TimeoutStopSec"]), int(CONTAINER["stop_grace_period"].removesuffix("s"))]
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


async def test_the_plists_command_serves_reloads_and_stops(box, tmp_path):
    home, port = tmp_path / "a home", free_port()
    files = {
        ".local/bin/failwise": f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m app "$@"\n',
        ".config/failwise/env": "FAILWISE_API_KEYS=from-the-file\n",
        ".config/failwise/failwise.yaml": yaml.safe_dump({"listen": port, "backends": [(await box()).url]}),
        "Library/Logs/failwise.log": "",
    }
    for name, text in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text, encoding="utf-8")
    (home / ".local/bin/failwise").chmod(0o755)
    log = home / "Library/Logs/failwise.log"
    agent = Server(PLIST["ProgramArguments"], port, tmp_path / "out", env={"HOME": str(home), "PYTHONPATH": str(ROOT)})
    try:
        await agent.start()
        chat = {"url": "/v1/chat/completions", "json": {"model": "m", "messages": QUESTION}}
        assert (await agent.http.post(**chat)).status_code == 401
        assert text_of(await agent.http.post(**chat, headers={"x-api-key": "from-the-file"})) == TEXT
        agent.signal(signal.SIGHUP)
        await eventually(lambda: "config reloaded" in log.read_text(encoding="utf-8"))
        agent.signal(signal.SIGTERM)
        assert await agent.exited() == 0
    finally:
        await agent.close()
