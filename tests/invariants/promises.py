"""What must hold of a World: ALWAYS after every step, and AT_THE_END once the clients have read all that comes."""

import asyncio
import re

from engines.chat.messages import parts_of, text_of
from engines.context.cuts import NO_MEDIA
from tests.invariants.boxes import ARGUMENTS, tokens, words
from tests.invariants.client import IMAGES
from tests.invariants.faults import FAULTS
from tests.invariants.layout import CAP

CONVERSATION = re.compile(r"v\d+w\d|is about|so on|comes next")


def a_client_has_a_prefix_of_one_answer_and_only_a_whole_one_finishes(world):
    for request in world.requests:
        client, (text, calls, endings, errors) = request.client, request.client.answer
        answers = ["".join(words(sent.call.voice)) for sent in request.sent if sent.call.voice is not None]
        assert not text or any(answer.startswith(text) for answer in answers), f"{text!r} starts none of {answers}"
        if not endings:
            assert errors or not client.is_complete, f"{text!r} ended with neither a finish reason nor an error"
            continue
        assert len(endings) == 1 and not errors, client.received
        if endings == ["cut"]:
            assert _met(request, "full window"), "it was cut for no reason"
        elif text or not _met(request, "empty turn"):
            assert text in answers, f"{text!r} passed as whole"
            usable = [[ARGUMENTS] * client.has_tools, *[[{}]] * _met(request, "call without its argument")]
            assert calls in usable, f"{calls} passed as whole"


def _met(request, fault):
    return any(sent.call.fault == FAULTS[fault] for sent in request.sent)


def _is_whole(call, messages):
    if NO_MEDIA in str(call.messages):
        return False
    return all(text_of(whole) in text_of(sent) for whole, sent in zip(messages, call.messages, strict=False)) and len(
        call.messages
    ) >= len(messages)


def only_a_history_that_fits_no_working_target_is_compressed(world):
    """A call that lacks the whole history has a shortened one, or asks for a summary."""
    windows_were_filled = any(_met(request, "full window") for request in world.requests)
    for request in () if windows_were_filled else world.requests:
        whole = request.client.messages
        shortened = [sent for sent in request.sent if not _is_whole(sent.call, whole)]
        for sent in shortened:
            assert not sent.with_room, f"compressed, though {sent.with_room} had room"
        if shortened:
            windows = [world.boxes[backend].window for sent in request.sent for backend, *_ in sent.allowed]
            assert tokens(whole) > min(windows), "compressed, though it overflows no window"


def one_keys_malformed_image_takes_no_image_from_another(world):
    for request in world.requests:
        whole = request.client.messages
        if IMAGES["good"] in parts_of(whole[0]):
            for sent in (sent for sent in request.sent if _is_whole(sent.call, whole)):
                assert IMAGES["good"] in parts_of(sent.call.messages[0]), f"the box got {sent.call.messages[0]}"


def what_is_billed_is_charged_and_within_the_cap(world):
    billed = world.boxes["openai"].billed
    assert billed <= min(world.charged, CAP), f"{billed} tokens were billed, and {world.charged} charged"


def no_text_of_a_conversation_is_in_any_record(world):
    assert not (found := CONVERSATION.search(world.shown)), f"{found[0]!r} leaked"


def only_the_route_is_asked(world):
    for request in world.requests:
        for sent in request.sent:
            asked = sent.call.backend, sent.call.model, sent.call.key
            assert asked in sent.allowed, f"{request.client.model} went to {asked}, outside {sent.allowed}"


def a_request_that_a_healthy_target_could_answer_is_answered(world):
    for request in world.requests:
        if errors := request.client.answer.errors:
            assert not (able := world.could_finish(request)), f"{able} could have answered: {errors}"


def no_key_is_told(world):
    told = world.log.getvalue() + "".join(request.client.received.decode() for request in world.requests)
    assert not (leaked := [key for key in world.layout.all_keys if key in told]), f"{leaked} leaked"


def nothing_crashes(world):
    assert " ERROR " not in world.log.getvalue(), "an error was logged"
    assert not world.loop_errors, world.loop_errors
    for request in world.requests:
        if request.task.done():
            request.task.result()


def a_request_ends_when_its_client_hangs_up(world):
    assert not any(client.has_hung_up for client in world.under_way), "it goes on for nobody"


def every_request_ends(world):
    assert not world.under_way, "a request never ended"
    for request in world.requests:
        assert request.client.is_complete or request.client.has_hung_up, "a reply was left open"


def nothing_is_left(world):
    fleet = world.service.fleet
    assert not world.service.requests_with_clients, "a request is still counted"
    assert not any(box.open_answers for box in world.boxes.values()), "a box is still answering"
    for backend in world.backends:
        assert not (backend.queue.load or backend.queue.conversations), "a slot is left"
        signals = fleet.changed, backend.came_up, backend.queue.changed
        assert not any(signal.listeners for signal in signals), "a listener is left"
    world.stop_service()
    assert not (tasks := asyncio.all_tasks(world.loop)), f"tasks are left: {tasks}"


ALWAYS = (
    nothing_crashes,
    only_the_route_is_asked,
    a_client_has_a_prefix_of_one_answer_and_only_a_whole_one_finishes,
    only_a_history_that_fits_no_working_target_is_compressed,
    a_request_that_a_healthy_target_could_answer_is_answered,
    one_keys_malformed_image_takes_no_image_from_another,
    what_is_billed_is_charged_and_within_the_cap,
    no_text_of_a_conversation_is_in_any_record,
    no_key_is_told,
    a_request_ends_when_its_client_hangs_up,
)
AT_THE_END = (*ALWAYS, every_request_ends, nothing_is_left)
