"""Rewrites the manual's tables from the code: python -m scripts.update_docs

A table stands between `<!-- generated: NAME -->` and `<!-- end -->`. Where the code has a name and no words for it,
the cell is written in the page, and is kept for as long as its row is.
"""

import argparse
import asyncio
import importlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import yaml

from app.api.application import create_app
from app.config import Config
from app.config.explain import sections
from app.core.records import Action, Outcome
from app.fleet.fleet import Fleet
from app.output.stage import Mending
from app.plugins.isolation import Kind
from app.rewrite.repairs.table import REPAIR_RULES
from app.service import Service
from classifier import Failure, Fault, Verdict, classify
from classifier.rules import RULES
from engines.inference.registry import USUAL_PORTS

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"(?s)(<!-- generated: ([\w ]+) -->\n)(.*?)(<!-- end -->)")
BY_HAND = None
UNWRITTEN = "UNWRITTEN"
Table = Iterator[list[str | None]]  # the head, then the rows


def code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names if name)


def config_keys() -> Table:
    yield ["Key", "Default", "Meaning"]
    parents = {path[:end] for path, _ in sections() for end in range(len(path) + 1)} - {("listen",)}
    for path, model in sections():
        if path == ("listen",):  # it is written as one value
            continue
        properties = model.model_json_schema()["properties"]
        for key, field in model.model_fields.items():
            if (*path, key) in parents:
                continue
            setting = properties[key]
            default = field.default if key == "listen" else json.dumps(setting.get("default", {})).strip('"')
            choices = [each for form in setting.get("anyOf", [setting]) for each in form.get("enum", ())]
            is_a_choice = choices and "off" not in choices  # a switch or an optional value also lists its spellings
            meaning = f"{field.description} One of {code(*choices)}." if is_a_choice else field.description
            yield [code(".".join((*path, key))), "required" if field.is_required() else code(default), meaning]


def arguments(parser: argparse.ArgumentParser, prefix: str = "") -> Table:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._choices_actions:
                yield [code(choice.dest), choice.help]
                yield from arguments(action.choices[choice.dest], f"{choice.dest} ")
        elif not isinstance(action, argparse._HelpAction):
            value = "" if action.nargs == 0 else action.metavar or "/".join(action.choices or [action.dest.upper()])
            yield [code(f"{prefix}{', '.join(action.option_strings)} {value}".strip()), action.help]


def command(name: str) -> Table:
    parser = argparse.ArgumentParser()
    importlib.import_module(f"app.commands.{name}").add_arguments(parser)
    yield ["Argument", "Meaning"]
    yield from arguments(parser)


def ports() -> Table:
    yield ["Engine", "Ports"]
    for title, numbers in USUAL_PORTS.items():
        yield [title, ", ".join(map(str, numbers))]


async def read_service() -> tuple[dict, list]:
    """Its routes, and each collector's families of metrics."""
    service = Service(Fleet(Config()))
    paths = create_app(service).openapi()["paths"]
    families = [(each, family) for each in service.metrics.registry._collector_to_names for family in each.collect()]
    await service.aclose()
    return paths, families


def routes() -> Table:
    yield ["Route", "Notes"]
    alike: dict[str, list[str]] = {}
    for path, methods in asyncio.run(read_service())[0].items():
        for method, operation in methods.items():
            alike.setdefault(operation["description"], []).append(f"{method.upper()} {path}")
    for description, names in alike.items():
        yield [code(*names), description]


def metrics() -> Table:
    yield ["Metric", "Type", "Labels", "Meaning"]
    for collector, family in asyncio.run(read_service())[1]:
        if family.name.startswith("failwise_"):
            # Many have no sample yet, so the labels come from the declaration.
            labels = (collector if hasattr(collector, "_labelnames") else family)._labelnames
            name = family.name + ("_total" if family.type == "counter" else "")
            yield [code(name), family.type, code(*labels), family.documentation]


def labels() -> Table:
    yield ["Label", "Values"]
    yield ["`outcome`", code(*Outcome)]
    yield ["`action`", code(*Action)]
    yield ["`kind`, of a plugin's fault", code(*get_args(Kind))]


def alerts() -> Table:
    yield ["Alert", "Fires when", "For", "Severity"]
    for group in yaml.safe_load((ROOT / "deploy/prometheus/alerts.yml").read_bytes())["groups"]:
        for rule in group["rules"]:
            yield [code(rule["alert"]), BY_HAND, rule["for"], rule["labels"]["severity"]]


def verdicts() -> Table:
    yield ["Reason", "Possible causes", "Allows"]
    given = [*(Verdict(rule.reason, rule.cause) for rule in RULES), *(classify(Failure(fault=each)) for each in Fault)]
    causes: dict[tuple[str, str], dict[str | None, None]] = {}
    for each in given:
        allows = {"retry": each.retryable, "fall back": each.should_fallback, "compress": each.should_compress}
        allowed = ", ".join(name for name, is_allowed in allows.items() if is_allowed)
        causes.setdefault((each.reason, allowed or "nothing"), {})[each.cause] = None
    for (reason, allowed), its in sorted(causes.items()):
        yield [code(reason), code(*its), allowed]


def rules() -> Table:
    yield ["Rule", "Verdict", "Why"]
    for rule in RULES:
        yield [code(rule.name), code(rule.reason, rule.cause), rule.why]


def faults() -> Table:
    yield ["Rule", "Verdict", "When"]
    for fault in Fault:
        verdict = classify(Failure(fault=fault))
        yield [code(fault), code(verdict.reason, verdict.cause), BY_HAND]


def repairs() -> Table:
    yield ["Name", "The backend refuses", "The change", "What is given up"]
    for rule in REPAIR_RULES:
        if rule.name != "tools":  # it only rules a target out, and changes no request
            yield [code(rule.name), BY_HAND, BY_HAND, rule.loses]


def mendings() -> Table:
    yield ["Name", "What came", "What the client gets"]
    for mending in Mending:
        yield [code(mending), BY_HAND, BY_HAND]


TABLES = {
    table.__name__: table
    for table in (
        config_keys,
        command,
        ports,
        routes,
        metrics,
        labels,
        alerts,
        verdicts,
        rules,
        faults,
        repairs,
        mendings,
    )
}


def rewrite(block: re.Match[str]) -> str:
    opening, marker, old, closing = block.groups()
    name, *parameters = marker.split()
    written = {cells[0]: cells for line in old.splitlines() if (cells := line.strip("| ").split(" | "))}
    lines = []
    for row in TABLES[name](*parameters):
        kept = dict(enumerate(written.get(row[0], ())))
        cells = [kept.get(column, UNWRITTEN) if cell is BY_HAND else cell for column, cell in enumerate(row)]
        lines.append("|" + "".join(f" {cell} |" if cell else " |" for cell in cells) + "\n")
    lines.insert(1, "|---" * len(row) + "|\n")
    return opening + "".join(lines) + closing


def updated(text: str) -> str:
    return BLOCK.sub(rewrite, text)


if __name__ == "__main__":
    for page in (ROOT / "docs").glob("*.md"):
        page.write_text(updated(page.read_text(encoding="utf-8")), encoding="utf-8")
