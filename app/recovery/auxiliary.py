"""Model calls that failwise or a plugin makes for itself. They take the same path as a client's."""

import asyncio
import logging
from typing import NoReturn

from app.compression.compressor import Compressor
from app.core.answer import new_id
from app.core.logs import log
from app.core.records import Observer, Trace
from app.core.route import Route
from app.fleet.fleet import Fleet
from app.plugins import TaskSettings
from app.recovery.chat import Chat
from app.recovery.runner import Run
from engines.context.contract import SUMMARY_TASK, Job, Message
from engines.context.trim import TrimEngine

LONGEST_SUMMARY = 2048  # tokens


class TaskFailed(Exception):
    """Its text is ours, and holds no prompt."""


def route_for(fleet: Fleet, model: str, serving: Route | None) -> Route | None:
    if model == "auto":
        return serving and fleet.routes().for_config(serving.name)  # as it is now, and with no fallbacks
    routes = fleet.routes()
    return routes.for_config(model) if model not in fleet.config.models else routes.for_client(model)


async def ask(
    fleet: Fleet, observer: Observer, task: TaskSettings, messages: list[Message], serving: Route | None
) -> str:
    """Raises Failed, TaskFailed or TimeoutError."""
    async with asyncio.timeout(task.timeout):
        if not fleet.surveyed and task.model != "auto":
            await fleet.wait_until_surveyed()
        route = route_for(fleet, task.model, serving)
        if route is None:
            log("no backend serves a task's model", logging.WARNING, task=task.key, model=task.model)
            raise TaskFailed(f"no backend serves {task.model!r}, the model of the task {task.key}")
        is_summary = task.key == SUMMARY_TASK
        chat = _summary(fleet, route, task, messages) if is_summary else Chat(_body(task, messages))
        trims = not is_summary and fleet.config.compression.engine != "off"
        shortener = Compressor(chat, TrimEngine.name, _trim, _no_tasks) if trims else None
        trace = Trace("", id=new_id("task_"), route=route.name, task=task.key)
        await Run(fleet, observer, route, chat, trace, shortener).until_answered()
    assert chat.answer
    choice = chat.answer.choices[0]
    if is_summary and choice.finish_reason == "length":
        raise TaskFailed("the summary was cut short")
    return choice.text


def _body(task: TaskSettings, messages: list[Message]) -> dict[str, object]:
    return {**task.extra_body, "messages": messages, "stream": False}


def _summary(fleet: Fleet, route: Route, task: TaskSettings, messages: list[Message]) -> Chat:
    if not any(fleet.backends[target.backend].up for each in (route, *route.fallbacks) for target in each.targets):
        raise TaskFailed("the summariser is down")  # a client is waiting, and the digest can serve
    limit = min(LONGEST_SUMMARY, (fleet.largest_window(route) or 4 * LONGEST_SUMMARY) // 4)
    chat = Chat({"max_tokens": limit, **_body(task, messages)})
    chat.thinks = False  # it would spend the limit before the summary began
    return chat


async def _trim(messages: list[Message], job: Job) -> tuple[str, list[Message]]:
    """A task's own prompt is only trimmed, so that no engine is called from inside itself."""
    return TrimEngine.name, await TrimEngine().compress(messages, job)


async def _no_tasks(key: str, messages: list[Message]) -> NoReturn:
    raise TaskFailed("trimming runs no task")
