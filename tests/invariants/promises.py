"""What must hold of a World: ALWAYS after every step, and AT_THE_END once the clients have read all that comes."""

import asyncio

from tests.invariants.boxes import tokens, words
from tests.invariants.faults import FAULTS

SAMPLES = 3  # after so many bad answers, silence may be honest


def a_client_has_a_prefix_of_one_answer_and_only_a_whole_one_finishes(world):
    for request in world.requests:
        client, text = request.client, request.client.text
        calls = (sent.call for sent in request.sent)
        answers = ["".join(words(call.voice)) for call in calls if call.voice is not None]
        assert not text or any(answer.startswith(text) for answer in answers), f"{text!r} starts none of {answers}"
        if client.finish_reasons:
            assert text in answers or (not text and _may_be_silent(request)), f"{text!r} passed as whole"
            assert client.finish_reasons == ["stop"] and not client.errors, client.received
        elif client.is_complete:
            assert client.errors, f"{text!r} ended with neither a finish reason nor an error"


def _may_be_silent(request):
    bad = [sent.call.fault for sent in request.sent if sent.call.fault]
    return len(bad) >= SAMPLES and FAULTS["empty turn"] in bad


def only_a_history_that_fits_no_working_target_is_compressed(world):
    """A call that lacks the whole history has a shortened one, or asks for a summary."""
    for request in world.requests:
        whole = request.client.messages
        shortened = [sent for sent in request.sent if sent.call.messages[: len(whole)] != whole]
        for sent in shortened:
            assert not sent.with_room, f"compressed, though {sent.with_room} had room"
        if shortened:
            windows = [world.boxes[backend].window for sent in request.sent for backend, *_ in sent.allowed]
            assert tokens(whole) > min(windows), "compressed, though it overflows no window"


def only_the_route_is_asked(world):
    for request in world.requests:
        for sent in request.sent:
            asked = sent.call.backend, sent.call.model, sent.call.key
            assert asked in sent.allowed, f"{request.client.model} went to {asked}, outside {sent.allowed}"


def a_request_that_a_healthy_target_could_answer_is_answered(world):
    for request in world.requests:
        if errors := request.client.errors:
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
    no_key_is_told,
    a_request_ends_when_its_client_hangs_up,
)
AT_THE_END = (*ALWAYS, every_request_ends, nothing_is_left)
