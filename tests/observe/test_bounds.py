"""What the page remembers stays small, and is forgotten in time."""

from app.core.records import PHASES_AT_EACH_END, AttemptRecord, Outcome, RequestRecord
from app.diagnostics.troubles import KEPT, LASTS, Troubles
from app.observe.described import describe_request
from app.observe.history import RUNNING, Hour, unfinished
from classifier import Cause, Reason, Verdict


def refusal(tokens, model="m"):
    verdict = Verdict(Reason.OVERLOADED, cause=Cause.MEMORY_CEILING)
    return AttemptRecord(
        number=1, backend="a", model=model, seconds=0.1, result="failed", verdict=verdict, refused_tokens=tokens
    )


def test_the_hour_holds_sixty_minutes_and_the_waits_of_answers_alone():
    hour = Hour()
    for minute in range(100):
        hour.count(RequestRecord("/", outcome=Outcome.OK, seconds=9, first_output=1), 60 * minute)
        hour.count(RequestRecord("/", outcome=Outcome.RECOVERED, seconds=3), 60 * minute)
        hour.count(RequestRecord("/", outcome=Outcome.FAILED, seconds=50), 60 * minute)
    figures = [(each["failed"], each["mean_wait"], each["longest_wait"]) for each in hour.minutes(60 * 109)]
    assert figures == [(1, 2, 3)] * 50 + [(0, None, None)] * 10


def test_the_size_behind_advice_moves_only_when_the_advice_would_fail():
    troubles, sizes = Troubles(), []
    for tokens in (10_000, 8000, 20_000, 7000):
        troubles.note(RequestRecord("/"), refusal(tokens), 0)
        sizes += [each.refused_tokens for each in troubles.lasting(0)]
    assert sizes == [10_000, 10_000, 10_000, 7000]


def test_troubles_are_capped_and_pass():
    troubles = Troubles()
    for number in range(2 * KEPT):
        troubles.note(RequestRecord("/"), refusal(1, str(number)), 0)
    assert (len(troubles.lasting(LASTS)), troubles.lasting(LASTS + 1)) == (KEPT, [])


def test_a_long_timeline_keeps_its_two_ends():
    trace = RequestRecord("/")
    for _ in range(500):
        trace.begin("attempt", "a/m")
        trace.count_attempt()
    kept = [span["attempt"] for span in describe_request(unfinished(trace, RUNNING))["timeline"]]
    assert kept == [*range(1, PHASES_AT_EACH_END), None, *range(501 - PHASES_AT_EACH_END, 501)]
