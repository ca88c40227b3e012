"""Model calls that failwise or a plugin makes for itself. They take the same path as a client's."""

import asyncio
import logging
from dataclasses import replace
from typing import NoReturn

from app.compression.compressor import Compressor
from app.compression.summariser import CachedPrompt, summary_request
from app.core.context import ANYONE, STALE, Lookup, RequestContext, Route
from app.core.logs import log
from app.core.records import Observer, RequestRecord, Serving
from app.fleet.fleet import Fleet
from app.plugins import TaskSettings
from app.recovery.runner import Runner
from engines.chat.answer import Answer, new_id
from engines.chat.messages import Message
from engines.chat.request import Endpoint, Request, chat_size
from engines.context.contract import SUMMARY_TASK, Job
from engines.context.trim import TrimEngine

SAME_MODEL = "auto"


class TaskFailed(Exception):
    """Its text is ours, and holds no prompt."""


async def ask(
    fleet: Fleet, observer: Observer, task: TaskSettings, prompt: list[Message] | CachedPrompt, serving: Serving | None
) -> str:
    """Raises GaveUp, TaskFailed or TimeoutError."""
    is_summary = task.key == SUMMARY_TASK
    cache = prompt.cache if isinstance(prompt, CachedPrompt) else None
    if cache and task.model != SAME_MODEL:
        return ""  # the configured model has not read the conversation, and is to get a transcript
    async with asyncio.timeout(task.timeout):
        lookup, route = await _route_for(fleet, task, serving)
        if isinstance(prompt, CachedPrompt):
            route = replace(route, targets=tuple(target for target in route.targets if target == prompt.cache.target))
            body = {**prompt.body, **task.extra_body, "messages": prompt.body["messages"], "stream": False}
        else:
            body = {**task.extra_body, "messages": prompt, "stream": False}
        if is_summary and not any(fleet.backends[target.backend].up for target in route.reachable):
            raise TaskFailed("the summariser is down")  # a client is waiting, and the digest can serve
        request = (
            summary_request(body, fleet.largest_window(route))
            if is_summary
            else Request(Endpoint.CHAT, body, chat_size(body))
        )
        context = RequestContext(
            request=replace(request, guards=fleet.config.guards),
            lookup=lookup,
            route=route,
            config=fleet.config,
            mask=fleet.mask,
            # A task has the rights that its request had, which may be from before an edit.
            version=fleet.version if fleet.keys.as_of_now(lookup.caller) == lookup.caller else STALE,
            # Without its conversation, the box would seem to have read it all, at a speed that it does not have.
            conversation=cache.conversation if cache else "",
            allows_compression=not is_summary,
            is_task=True,
        )
        record = RequestRecord("", id=new_id("task_"), route=route.name, caller=context.caller, task=task.key)
        record.origin = serving.origin if serving else None
        answer = await Runner(fleet, observer, context, record, _trimmer).whole_answer()
    assert isinstance(answer, Answer)
    if is_summary and answer.choices[0].finish_reason == "length":
        raise TaskFailed("the summary was cut short")
    if is_summary and answer.choices[0].tool_calls:
        raise TaskFailed("the summariser called a tool")
    return answer.choices[0].text


async def _route_for(fleet: Fleet, task: TaskSettings, serving: Serving | None) -> tuple[Lookup, Route]:
    caller = serving.caller if serving else ANYONE
    if task.model != SAME_MODEL:
        await fleet.wait_until_probed()  # a listed name goes before backend/model
        lookup = Lookup(task.model, from_config=True, caller=caller)
        if route := await fleet.resolve(lookup):
            return lookup, route
    elif serving:
        lookup = Lookup(serving.route, with_fallbacks=False, caller=caller)
        if (route := await fleet.resolve(lookup)) and route.name == serving.route:
            return lookup, route
    log("no backend serves a task's model", logging.WARNING, task=task.key, model=task.model)
    raise TaskFailed(f"no backend serves {task.model!r}, the model of the task {task.key}")


def _trimmer(context: RequestContext) -> Compressor | None:
    """A task's own prompt is only trimmed, so that no engine is called from inside itself."""
    return (
        Compressor(request=context.request, engine=TrimEngine.name, run_engine=_trim, run_task=_no_tasks)
        if context.compresses
        else None
    )


async def _trim(messages: list[Message], job: Job) -> tuple[str, list[Message]]:
    return TrimEngine.name, await TrimEngine().compress(messages, job)


async def _no_tasks(key: str, messages: list[Message]) -> NoReturn:
    raise TaskFailed("trimming runs no task")
