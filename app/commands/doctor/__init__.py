"""`failwise doctor`: what is wrong with the config or the backends, and the cure."""

import argparse
import asyncio

from app.commands.configured import add_serving_arguments, given_config, probed_fleet
from app.commands.doctor.backends import check_backend, check_sharing
from app.commands.doctor.findings import Finding, Report, ok, problem, warning
from app.commands.doctor.routes import check_aliases, check_routes, configured_targets, routes_in_use
from app.commands.doctor.setup import check_default_state, check_listen, check_plugins, check_state, closed_by_caps
from app.commands.doctor.trial import Trial
from app.commands.nearby import NAME_A_BACKEND, WANTS_A_KEY, key_cure, look_nearby
from app.config import Config, ConfigError, find_config, load_config
from app.config import NoBackends as NoBackends
from app.config.values import IN_MEMORY
from app.core import logs
from app.core.masking import Mask
from app.diagnostics.advice import Checks
from app.diagnostics.names import Reference, references
from app.fleet.backend import Backend
from app.fleet.fleet import Fleet
from app.plugins.registry import DEFAULT_MODEL


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_serving_arguments(parser)
    parser.add_argument(
        "--try",
        dest="tries",
        action="store_true",
        help="send each configured or loaded model a tiny chat and a continuation; this loads models",
    )


def run(args: argparse.Namespace) -> int:
    logs.configure("text")
    report = Report()
    asyncio.run(_examine(args, report))
    return report.close()


async def _examine(args: argparse.Namespace, report: Report) -> None:
    try:
        config, findings = await _read_config(args)
    except ConfigError as error:
        cure = "correct that; nothing else was checked"
        report.section("Config", [problem(line, cure) for line in str(error).splitlines()])
        return
    report.mask = Mask.of(config)
    about_plugins, task_models = await check_plugins(config)
    report.section("Config", [*findings, await check_listen(config.listen), *about_plugins])
    if config.state != IN_MEMORY:
        finding = await check_state(config.state) if config.state else check_default_state(config)
        report.section("State", [finding])
    if config.backends:
        async with probed_fleet(config) as fleet:
            await _examine_fleet(fleet, task_models, report, args.tries, config.state != IN_MEMORY)


async def _read_config(args: argparse.Namespace) -> tuple[Config, list[Finding]]:
    file = find_config(args.config)
    if config := given_config(file, args):
        return config, [ok(f"{file} is valid" if file else "no file; the flags and the environment are valid")]
    bare = load_config(listen=args.listen, to_serve=False)
    nearby = await look_nearby(bare.listen)
    findings = [problem(f"{url} {WANTS_A_KEY}", key_cure(url)) for url in nearby.locked]
    if not nearby.servers:
        text = nearby.nothing_found.replace("\n", " ")
        return bare, findings or [problem(text, f"start one, or:\n{NAME_A_BACKEND}")]
    found = ok(f"no config; found {', '.join(nearby.servers)}")
    return load_config(backends=nearby.servers, listen=args.listen), [found, *findings]


async def _examine_fleet(
    fleet: Fleet, task_models: dict[str, str], report: Report, tries: bool, has_state: bool
) -> None:
    by_tasks = (Reference(model, f"task {key}") for key, model in task_models.items() if model != DEFAULT_MODEL)
    used = [*references(fleet.config), *by_tasks]
    targets = configured_targets(fleet, used)
    checks = Checks(fleet, routes_in_use(fleet, used), await closed_by_caps(fleet.config))
    named = {name: [target.model for target in targets if target.backend == name] for name in fleet.backends}
    for name, backend in fleet.backends.items():
        findings = check_backend(
            backend, report.mask, fleet.config.stream.resume, set(named[name]), checks.of_backend(backend)
        )
        report.section(f"Backend {name} ({backend.config.url})", [*findings, *check_sharing(backend.config, has_state)])
    report.section("Models", [*check_routes(fleet, used, checks), *check_aliases(fleet)])
    for name, backend in fleet.backends.items():
        if tries and backend.up:
            report.section(f"Trying {name}", await _try(backend, named[name], report.mask, fleet.config))


async def _try(backend: Backend, named: list[str], mask: Mask, config: Config) -> list[Finding]:
    """One model after another, and the loaded ones first: loading the next may push them out."""
    if backend.config.paid or backend.config.drain:
        return [ok(f"not tried, as it is {'draining' if backend.config.drain else 'paid'}")]
    listed = backend.inventory.models if backend.inventory and backend.config.discover else {}
    findings = []
    for model in dict.fromkeys([*(name for name, info in listed.items() if info.loaded), *named]):
        findings += await Trial(backend, model, mask, config.timeouts).run()
    cure = "load one on that server, or name one under `models` in failwise.yaml"
    return findings or [warning("no model here is configured or known to be loaded", cure)]
