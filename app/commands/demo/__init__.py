"""`failwise demo`: the same requests, straight to a simulated box and through the real proxy."""

import argparse
import asyncio
import itertools
import json
import os
import signal
import textwrap
from collections.abc import Sequence

from app.commands.demo.heard import Heard
from app.commands.demo.scenes import BAD_ANSWERS, CALM, FAILURES, SCENES, Scene
from app.commands.demo.stage import Played, Stage, set_stage
from app.core import logs
from app.simulator.pair import MODEL, WINDOW

WIDTH = 79
LABEL = 15
TRAFFIC_EVERY = 2  # seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--serve", action="store_true", help="then stay up, with faults still happening, until Ctrl-C")


def run(args: argparse.Namespace) -> int:
    for name in [name for name in os.environ if name.startswith("FAILWISE_")]:
        del os.environ[name]
    logs.configure("text")
    logs.logger.setLevel("ERROR")
    return asyncio.run(_demo(args.serve))


async def _demo(stays_up: bool) -> int:
    async with set_stage() as stage:
        if not await _compare(stage):
            return 1
        if stays_up:
            await _stay_up(stage)
        else:
            print("To try it yourself and see the status page, run it again with --serve.")
    return 0


async def _compare(stage: Stage) -> bool:
    boxes = " and ".join(stage.boxes)
    print(f"The proxy is real. The boxes, {boxes}, are simulated, and so are their")
    print(f"faults. Both serve one model, with a window of {WINDOW:,} tokens.")
    survived = await _play(stage, FAILURES)
    print("\nA reply can also end properly and still be no answer.")
    return await _play(stage, BAD_ANSWERS) and survived


async def _play(stage: Stage, scenes: Sequence[Scene]) -> bool:
    better = 0
    for scene in scenes:
        direct, played = await stage.direct(scene, take=1), await stage.through(scene, take=1)
        better += scene.went_better(direct, played.heard)
        print(f"\n{SCENES.index(scene) + 1}. {scene.title}")
        _show(f"{stage.first} alone", _outcome(scene, direct))
        _show("with failwise", [*_outcome(scene, played.heard), *_how(played)])
    print(f"\nfailwise did better in {better} of {len(scenes)}.")
    return better == len(scenes)


def _outcome(scene: Scene, heard: Heard) -> list[str]:
    said = [f'"{" ".join(heard.text.split())}"'] if heard.text else []
    status = f"HTTP {heard.status}" if heard.status else "no reply"
    if heard.is_whole and heard.calls:
        return [f"OK      {status}, a call to {', '.join(heard.calls)} with {heard.arguments}"]
    if heard.is_whole and not heard.text:
        return [
            f"FAILED  {status}, but {len(heard.reasoning.split())} words of reasoning and no answer",
            f'"{heard.reasoning.strip()}"',
        ]
    if heard.is_whole and scene.answer.tool_calls:
        return [f"FAILED  {status}, but there is no call to run", *said]
    if heard.is_whole:
        return [f"OK      {status}, a whole answer of {len(heard.text.split())} words"]
    error = heard.error or "it ended with no finish reason"
    if said:
        return [f"FAILED  {status}, but after {len(heard.text.split())} words {error}", *said]
    return [f"FAILED  {status}", f'"{error}"']


def _how(played: Played) -> list[str]:
    saw = f"saw {', '.join(played.verdicts)}; " if played.verdicts else ""
    lines = [f"{saw}did {', '.join(played.actions) or 'nothing'}"]
    if played.box:
        lines.append(f"{played.box} answered; {played.messages_intact} of {played.messages_sent} messages intact")
    return lines


def _show(label: str, lines: list[str]) -> None:
    for index, line in enumerate(lines):
        lead = f"   {'' if index else label:<{LABEL}}"
        shown = logs.printable(line)
        print(textwrap.fill(shown, WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), max_lines=2))


async def _stay_up(stage: Stage) -> None:
    traffic = asyncio.create_task(_keep_busy(stage))
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, traffic.cancel)
    body = {"model": MODEL, "messages": [{"role": "user", "content": "Hi"}]}
    print(f"\nStatus page: {stage.url}/\n")
    print(f"curl --noproxy '*' {stage.url}/v1/chat/completions \\")
    print("  -H 'Content-Type: application/json' \\")
    print(f"  -d '{json.dumps(body, separators=(',', ':'))}'")
    print("\nSimulated requests and faults go on, for the page to show. Ctrl-C ends it.", flush=True)
    await asyncio.wait([traffic])
    if not traffic.cancelled():
        traffic.result()


async def _keep_busy(stage: Stage) -> None:
    scenes = itertools.cycle([each for scene in SCENES for each in (CALM, scene)])
    for take, scene in enumerate(scenes, 2):
        await asyncio.sleep(TRAFFIC_EVERY)
        await stage.through(scene, take)
