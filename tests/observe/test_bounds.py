"""What the page remembers stays small, and is forgotten in time."""

from app.core.records import PHASES_AT_EACH_END, AttemptRecord, Outcome, PromptSize, RequestRecord
from app.diagnostics.troubles import KEPT, LASTS, Troubles
from app.observe.described import describe_request
from app.observe.history import RUNNING, Hour, unfinished
from classifier import Cause, Reason, Verdict
from tests.support.mocked import mocked_fleet

MEMORY = Verdict(Reason.OVERLOADED, cause=Cause.MEMORY_CEILING)


def attempt(troubles, verdict=None, tokens=1, model="m"):
    size = PromptSize(tokens, tokens, tokens)
    result = "failed" if verdict else "ok"
    ended = AttemptRecord(number=1, backend="a", model=model, seconds=0.1, result=result, verdict=verdict, size=size)
    troubles.attempt_ended(RequestRecord("/"), ended)


def test_the_hour_holds_sixty_minutes_and_the_waits_of_answers_alone():
    hour = Hour()
    for minute in range(100):
        hour.count(RequestRecord("/", outcome=Outcome.OK, seconds=9, first_output=1), 60 * minute)
        hour.count(RequestRecord("/", outcome=Outcome.RECOVERED, seconds=3), 60 * minute)
        hour.count(RequestRecord("/", outcome=Outcome.FAILED, seconds=50), 60 * minute)
    figures = [(each["failed"], each["mean_wait"], each["longest_wait"]) for each in hour.minutes(60 * 109)]
    assert figures == [(1, 2, 3)] * 50 + [(0, None, None)] * 10


def test_the_size_behind_advice_moves_only_when_the_advice_would_fail():
    troubles, sizes = Troubles(mocked_fleet()[0]), []
    for tokens in (10_000, 8000, 20_000, 7000):
        attempt(troubles, MEMORY, tokens)
        sizes += [each.refusals[0].least for each in troubles.holding()]
    assert sizes == [10_000, 10_000, 10_000, 7000]
    for tokens, left in ((6000, [7000]), (7000, [20_000]), (20_000, [])):
        attempt(troubles, tokens=tokens)
        assert [each.refusals[0].least for each in troubles.holding()] == left


def test_a_failure_that_comes_and_goes_is_told_until_it_has_stayed_away_for_longer():
    troubles, told = Troubles(mocked_fleet()[0]), ""
    for step in "xxx.x..x...":
        attempt(troubles, Verdict(Reason.SERVER_ERROR) if step == "x" else None)
        told += "!" if troubles.holding() else " "
    assert told == "  ! !! !!! "


def test_troubles_are_capped_and_pass():
    now = 0
    troubles = Troubles(mocked_fleet(lambda: now)[0])
    for number in range(2 * KEPT):
        attempt(troubles, MEMORY, model=str(number))
    now = LASTS
    assert len(troubles.holding()) == KEPT
    now += 1
    assert troubles.holding() == []


def test_a_long_timeline_keeps_its_two_ends():
    trace = RequestRecord("/")
    for _ in range(500):
        trace.begin("attempt", "a/m")
        trace.count_attempt()
    kept = [span["attempt"] for span in describe_request(unfinished(trace, RUNNING))["timeline"]]
    assert kept == [*range(1, PHASES_AT_EACH_END), None, *range(501 - PHASES_AT_EACH_END, 501)]


def test_a_second_failure_does_not_end_the_notice_of_the_first():
    troubles = Troubles(mocked_fleet()[0])
    for then in ("give_up", "retry"):
        verdict = Verdict(Reason.SERVER_ERROR)
        ended = AttemptRecord(number=1, backend="a", model="m", seconds=1, result="failed", verdict=verdict, then=then)
        troubles.attempt_ended(RequestRecord("/"), ended)
        assert troubles.holding()
