"""The policy, played out with no I/O and no sleeps."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.config import RetryConfig
from app.core.context import Target
from app.policy.next_step import next_step
from app.policy.state import RecoveryState
from app.policy.steps import (
    Compress,
    Compressed,
    Failed,
    GiveUp,
    Preparation,
    Prepare,
    Prepared,
    Queue,
    Queued,
    Send,
    Wait,
    Waited,
)
from app.policy.transitions import after
from app.policy.verdicts import reconcile_verdict
from app.rewrite.compaction import CompressedHistory
from app.rewrite.edits import ApplySettings, AskForCalls, Continue
from app.rewrite.repairs.table import Repair
from app.scheduling.candidate import Candidate, LastTurn
from classifier import Cause, Fault, Reason, Verdict, verdict_on
from engines.chat.answer import Delivered

MEMORY = Verdict(Reason.OVERLOADED, Cause.MEMORY_CEILING)
CRASH = Verdict(Reason.SERVER_ERROR)
REFUSED = verdict_on(Fault.UNREACHABLE)
MALFORMED = Verdict(Reason.FORMAT_ERROR)
WORDS_ONLY = Verdict(Reason.CONTEXT_OVERFLOW)


def own(name, **fields):
    return Candidate(target=Target(name, "m"), route="m", model_names=frozenset("m"), **fields)


def spare(name, **fields):
    return Candidate(target=Target(name, "n"), route="n", model_names=frozenset("n"), fallback=True, **fields)


class Play:
    """Each backend answers with a verdict, a list of them (then success), or a function of the offer."""

    def __init__(self, candidates, size=1000, asked=None, compress=True, to_fallback=False, took=0, **retry):
        self.state = RecoveryState(
            size, RetryConfig(**retry), asked_output=asked, overflow_to_fallback=to_fallback, may_compress=compress
        )
        self.candidates, self.took, self.now, self.steps, self.verdict = candidates, took, 0.0, [], None
        self.measures, self.breaks = None, {}

    def against(self, **replies):
        for _ in range(5000):
            match step := next_step(self.state, self.candidates, self.now):
                case Send(offer):
                    if not (outcome := self.failure(offer, replies.get(offer.candidate.target.backend))):
                        return self
                case Prepare(_, _, what):
                    outcome = Prepared(step, self.measures if what is Preparation.MEASURE else None)
                case Wait(seconds):
                    self.steps.append("wait")
                    self.now, outcome = self.now + seconds, Waited()
                case Compress(room):
                    self.steps.append("compress")
                    outcome = Compressed(
                        CompressedHistory(
                            messages=[],
                            estimated_tokens=0.6 * room.window / room.token_ratio,
                            compaction=None,
                            proves_overflow=True,
                            lost={},
                        )
                    )
                case GiveUp(verdict):
                    self.verdict = verdict
                    return self
            self.state = after(self.state, outcome)
        raise AssertionError("it never ends")

    def failure(self, offer, reply):
        lowered = f":{offer.max_tokens}" if offer.max_tokens else ""
        self.steps.append(offer.candidate.target.backend + "-short" * offer.compressed + lowered)
        self.now += self.took
        if isinstance(reply, list):
            reply = reply.pop(0) if reply else None
        verdict = reply(offer, self.state) if callable(reply) else reply
        verdict = verdict and reconcile_verdict(self.state, offer, verdict)
        return verdict and Failed(offer, verdict, self.now, **self.breaks)


def window_of(window):
    def reply(offer, state):
        tokens = int(state.estimate(offer.candidate, offer.compressed))
        return replace(WORDS_ONLY, prompt_tokens=tokens, window=window) if tokens >= window else None

    return reply


def strict_about_output(window):
    def reply(offer, state):
        tokens = int(state.estimate(offer.candidate, offer.compressed))
        if tokens + (offer.max_tokens or state.asked_output) > window:
            return Verdict(Reason.CONTEXT_OVERFLOW, Cause.OUTPUT_BUDGET, prompt_tokens=tokens, window=window)
        return None

    return reply


def test_the_next_target_is_asked_at_once():
    assert Play([own("a"), own("b")]).against(a=MEMORY).steps == ["a", "b"]


def test_fallbacks_follow_the_last_round_with_no_wait():
    play = Play([own("a"), own("b"), spare("f")], rounds=2).against(a=MEMORY, b=CRASH)
    assert play.steps == ["a", "b", "wait", "a", "b", "f"]


def test_fallbacks_come_first_when_every_target_is_down():
    assert Play([own("a", up=False), spare("f")]).against().steps == ["f"]


@pytest.mark.parametrize("verdict", [MEMORY, REFUSED, Verdict(Reason.RATE_LIMIT)])
def test_some_failures_are_retried_until_the_deadline(verdict):
    play = Play([own("a")], deadline=60).against(a=verdict)
    assert (play.now, play.verdict) == (60, verdict)
    assert 8 <= play.steps.count("a") <= 12


def test_waits_double():
    assert Play([own("a")], backoff=1).against(a=[MEMORY] * 3).now == 1 + 2 + 4


def test_a_crash_is_retried_only_for_the_rounds():
    assert Play([own("a")], rounds=3).against(a=CRASH).steps == ["a", "wait", "a", "wait", "a"]


def test_each_gets_one_try_whatever_the_time():
    play = Play([own("a"), own("b"), spare("f")], took=100, deadline=1).against(a=MEMORY, b=MEMORY, f=MEMORY)
    assert play.steps == ["a", "b", "f"]


def test_retry_after_is_honoured_for_that_target_alone():
    limited = Verdict(Reason.RATE_LIMIT, wait=20)
    assert Play([own("a")]).against(a=[limited]).now == 20
    assert Play([own("a"), own("b")]).against(a=limited, b=[MEMORY]).steps == ["a", "b", "wait", "b"]


def test_a_retry_after_beyond_the_deadline_goes_to_the_client():
    play = Play([own("a")]).against(a=Verdict(Reason.RATE_LIMIT, wait=3600))
    assert (play.steps, play.verdict.wait) == (["a"], 3600)


def test_a_target_that_used_up_the_output_timeout_is_not_asked_again():
    assert Play([own("a")]).against(a=verdict_on(Fault.NO_OUTPUT)).steps == ["a"]


def test_a_bad_request_does_not_wait_for_a_box_that_is_off():
    play = Play([own("a"), own("b", up=False)]).against(a=MALFORMED, b=REFUSED)
    assert (play.steps, play.verdict) == (["a", "b"], MALFORMED)


def test_a_content_refusal_goes_nowhere_else():
    assert Play([own("a"), own("b"), spare("f")]).against(a=Verdict(Reason.CONTENT_POLICY)).steps == ["a"]


def test_output_that_the_client_got_restarts_the_deadline_five_times():
    play = Play([own("a", continues=True)], took=100)

    def breaks(offer, state):
        play.breaks = {"output_seconds": 100, "delivered": Delivered(started=True, text=state.delivered.text + "more ")}
        return MEMORY

    assert play.against(a=breaks).steps.count("a") == 6


def test_output_that_was_held_back_restarts_nothing():
    play = Play([own("a")], rounds=3, took=100)
    play.breaks = {"output_seconds": 100, "delivered": Delivered()}
    assert play.against(a=CRASH).steps.count("a") == 3


def test_a_target_that_went_silent_is_asked_again_only_after_a_healthy_fallback():
    play = Play([own("a"), spare("f")], took=100)
    play.breaks = {"output_seconds": 100}
    assert play.against(a=verdict_on(Fault.SILENCE)).steps == ["a", "f"]


@pytest.mark.parametrize("fault", [Fault.GARBAGE, Fault.LOOP])
def test_boxes_with_bad_answers_do_not_hide_a_healthy_one(fault):
    bad = verdict_on(fault)
    assert Play([own(name) for name in "abcd"]).against(a=bad, b=bad, c=bad).steps == list("abcd")


def test_a_box_with_bad_answers_does_not_use_up_the_wait_for_a_good_one():
    play = Play([own("a"), own("b")]).against(a=verdict_on(Fault.LOOP), b=[MEMORY] * 3)
    assert play.steps == ["a", "b", "a", "a", "wait", "b", "wait", "b", "wait", "b"]


def test_a_fallback_with_the_same_model_finishes_a_stream_and_no_other_does():
    twin = Candidate(target=Target("t", "m:latest"), route="t/m:latest", fallback=True, continues=True)
    play = Play([own("a", continues=True), spare("f", continues=True), twin], rounds=1)
    play.breaks = {"output_seconds": 0, "delivered": Delivered(started=True, text="It is")}
    assert play.against(a=CRASH).steps == ["a", "t"]


@pytest.mark.parametrize(("needs_only_calls", "edit"), [(False, Continue), (True, AskForCalls)])
def test_a_step_says_all_that_will_be_sent(needs_only_calls, edit):
    delivered = Delivered(started=True, text="It is", needs_only_calls=needs_only_calls)
    state = replace(Play([]).state, delivered=delivered, written_by=frozenset("m"))
    step = next_step(state, [own("a", continues=not needs_only_calls, repairs=(Repair("roles"),))], 0)
    assert [type(each) for each in step.edits] == [ApplySettings, edit, Repair]


def test_news_of_the_fleet_does_not_start_the_backoff_again():
    state = Play([], backoff=4).state
    state = after(state, Failed(next_step(state, [own("a")], 0).plan, CRASH, 0))
    assert next_step(after(state, Waited(3, ends_round=False)), [own("a")], 3) == Wait(1)


def test_a_stall_in_mid_answer_does_not_bar_the_target():
    play = Play([own("a", continues=True)])
    play.breaks = {"output_seconds": 0, "delivered": Delivered(started=True, text="It is")}
    assert play.against(a=[verdict_on(Fault.NO_OUTPUT)]).steps == ["a", "wait", "a"]


def test_half_an_answer_goes_only_to_the_same_model_and_keeps_its_place():
    candidates = [own("a", continues=True), own("b"), spare("f", continues=True)]
    state = Play(candidates).state
    offer = next_step(state, candidates, 0).plan
    state = after(state, Failed(offer, CRASH, 0, delivered=Delivered(started=True, text="It is"), output_seconds=0))
    assert next_step(state, candidates, 0).keeps_place_for == offer
    assert next_step(after(state, Waited()), candidates, 1).plan == offer


def test_a_place_in_a_queue_is_given_up_only_for_room_or_for_a_box_that_works():
    def step(a, b):
        chosen = next_step(Play([]).state, [own("a", **a), own("b", **b)], 0)
        return type(chosen), chosen.plan.candidate.target.backend

    waiting = {"full": True, "has_place": True}
    assert step({"full": True}, waiting) == (Queue, "b")
    assert step({}, waiting) == (Send, "a")
    assert step({"full": True}, waiting | {"is_ejected": True}) == (Queue, "a")


def test_a_queued_request_still_has_its_next_round_on_an_idle_target():
    candidates = [own("a"), own("b", full=True)]
    state = Play(candidates, backoff=2).state
    state = after(state, Failed(next_step(state, candidates, 0).plan, CRASH, 0))
    assert next_step(state, candidates, 0).next_round_in == 2
    assert next_step(after(state, Queued(2, ends_round=True)), candidates, 2).plan.candidate == own("a")


def test_a_full_queue_is_told_at_once_and_shortens_nothing():
    full = verdict_on(Fault.QUEUE_FULL)
    play = Play([own("b", window=32768), own("a", window=4096)], size=9000).against(a=window_of(4096), b=full)
    assert (play.steps, play.verdict) == (["b", "a"], full)


@pytest.mark.parametrize(("since", "is_quick"), [(-60, True), (-59, False), (None, False)])
def test_in_a_long_outage_each_is_tried_once(since, is_quick):
    play = Play([own("a", up=False, down_since=-600), spare("f", up=False, down_since=since)])
    assert (play.against(a=REFUSED, f=REFUSED).steps == ["a", "f"]) == is_quick


def test_a_box_that_is_loading_after_a_long_outage_is_waited_for():
    loading = Verdict(Reason.OVERLOADED, Cause.MODEL_LOADING)
    assert Play([own("a", up=False, down_since=-600)]).against(a=[loading]).steps == ["a", "wait", "a"]


@pytest.mark.parametrize(("measures", "steps"), [(0.8, ["a"]), (1.4, ["compress", "a-short"])])
def test_an_enforced_window_is_judged_by_a_count_and_not_by_a_dense_last_turn(measures, steps):
    play = Play([own("a", window=4096, enforced=True, last_turn=LastTurn("", 3490, 4090))], size=3500)
    play.measures = measures
    assert play.against().steps == steps


def test_an_overflow_goes_to_a_target_with_room():
    play = Play([own("a", window=4096), own("b", window=32768)], size=9000).against(a=window_of(4096))
    assert play.steps == ["a", "b"]


def test_counts_spare_a_second_doomed_attempt():
    play = Play([own("a", window=4096), own("b", window=4096)], size=9000).against(a=window_of(4096))
    assert play.steps == ["a", "compress", "a-short"]


def test_an_estimate_alone_shortens_nothing():
    assert Play([own("a", window=4096)], size=9000).against().steps == ["a"]


def test_an_enforced_window_is_kept_to_before_sending():
    assert Play([own("a", window=4096, enforced=True)], size=9000).against().steps == ["compress", "a-short"]


def test_a_roomy_target_that_stays_overloaded_is_an_overload():
    play = Play([own("b", window=32768), own("a", window=4096)], size=9000).against(a=window_of(4096), b=MEMORY)
    assert "compress" not in play.steps
    assert play.verdict == MEMORY


@pytest.mark.parametrize(("up", "verdict", "tries"), [(True, CRASH, 3), (False, REFUSED, 1)])
def test_a_roomy_target_that_is_broken_or_down_gives_way(up, verdict, tries):
    play = Play([own("b", window=32768, up=up), own("a", window=4096)], size=9000)
    play.against(a=window_of(4096), b=verdict)
    assert (play.steps.count("b"), play.steps[-2:]) == (tries, ["compress", "a-short"])


@pytest.mark.parametrize(("to_fallback", "rest"), [(True, ["f"]), (False, ["compress", "a-short"])])
def test_on_overflow_chooses_between_fallback_and_compression(to_fallback, rest):
    play = Play([own("a", window=4096), spare("f", window=32768)], size=9000, to_fallback=to_fallback)
    assert play.against(a=window_of(4096)).steps == ["a", *rest]


def test_a_fallback_with_room_is_the_last_resort_when_compression_is_off():
    play = Play([own("a", window=4096), spare("f")], size=9000, compress=False).against(a=window_of(4096))
    assert play.steps == ["a", "f"]


def test_a_small_fallback_shortens_nothing_while_the_model_itself_is_only_busy():
    play = Play([own("a", window=32768), spare("f", window=4096)], size=9000).against(a=MEMORY, f=window_of(4096))
    assert ("compress" in play.steps, play.verdict) == (False, MEMORY)


def test_a_small_fallback_serves_a_short_history_when_the_model_is_down():
    play = Play([own("a", up=False), spare("f", window=4096)], size=9000).against(a=REFUSED, f=window_of(4096))
    assert play.steps == ["f", "a", "compress", "f-short"]


def test_the_final_overflow_has_the_true_numbers():
    play = Play([own("a", window=4096)], size=9000, compress=False).against(a=window_of(4096))
    assert (play.verdict.prompt_tokens, play.verdict.window) == (9000, 4096)


def test_max_tokens_is_lowered_before_anything_is_lost():
    play = Play([own("a", window=8192)], size=4000, asked=32000).against(a=strict_about_output(8192))
    assert play.steps == ["a", "a:4192"]


def test_a_target_with_room_for_the_output_comes_before_lowering_it():
    play = Play([own("a"), own("b")], size=4000, asked=32000).against(a=strict_about_output(8192))
    assert play.steps == ["a", "b"]


def test_max_tokens_is_not_lowered_below_the_floor():
    play = Play([own("a", window=8192)], size=7900, asked=2000).against(a=strict_about_output(8192))
    assert play.steps == ["a", "compress", "a-short"]


def test_an_output_limit_with_no_figures_is_halved_and_never_compresses():
    play = Play([own("a")], asked=32000).against(a=Verdict(Reason.CONTEXT_OVERFLOW, Cause.OUTPUT_BUDGET))
    assert play.steps == ["a", "a:4096", "a:2048", "a:1024"]
    assert play.verdict.cause is Cause.OUTPUT_BUDGET


def test_words_alone_do_not_shorten_what_seems_to_fit():
    play = Play([own("a", window=262144)], size=63000).against(a=WORDS_ONLY)
    assert ("compress" in play.steps, play.verdict.reason) == (False, Reason.OVERLOADED)


def test_words_are_believed_near_the_window():
    assert Play([own("a", window=4096)], size=3500).against(a=[WORDS_ONLY]).steps == ["a", "compress", "a-short"]


def test_words_from_one_target_do_not_rule_out_a_larger_one():
    assert Play([own("a", window=2600), own("b", window=2800)], size=2400).against(a=WORDS_ONLY).steps == ["a", "b"]


def test_a_busy_fallback_does_not_hide_the_clients_mistake():
    play = Play([own("a"), spare("f")]).against(a=MALFORMED, f=MEMORY)
    assert (play.steps, play.verdict) == (["a", "f"], MALFORMED)


@pytest.mark.parametrize(("known", "compresses"), [(8192, False), (131072, True), (None, True)])
def test_an_error_that_only_repeats_the_known_window_is_words_alone(known, compresses):
    play = Play([own("a", window=known)], size=4000).against(a=[replace(WORDS_ONLY, window=8192)])
    assert ("compress" in play.steps) == compresses


def test_a_guessed_size_is_not_told_to_the_client_as_a_count():
    play = Play([own("a", window=4096)], size=3500, compress=False).against(a=WORDS_ONLY)
    assert (play.verdict.prompt_tokens, play.verdict.window) == (None, 4096)


def test_the_client_is_told_the_shortest_wait():
    a, b = (Verdict(Reason.RATE_LIMIT, wait=wait) for wait in (300, 4))
    assert Play([own("a"), own("b")], deadline=1).against(a=a, b=b).verdict.wait == 4


def test_with_no_known_window_words_are_tried_once_more_first():
    assert Play([own("a")]).against(a=[WORDS_ONLY] * 2).steps == ["a", "wait", "a", "compress", "a-short"]


@pytest.mark.parametrize(("size", "compresses"), [(9000, True), (4200, False)])
def test_unknown_words_are_an_overflow_only_where_the_request_surely_exceeds(size, compresses):
    play = Play([own("a", window=4096)], size=size).against(a=[replace(MALFORMED, vague=True)])
    assert ("compress" in play.steps) == compresses


verdicts = st.builds(
    Verdict,
    st.sampled_from([reason for reason in Reason if reason is not Reason.CONTEXT_OVERFLOW]),
    wait=st.none() | st.floats(0, 100),
)
overflows = st.builds(
    Verdict,
    st.just(Reason.CONTEXT_OVERFLOW),
    st.sampled_from([None, Cause.OUTPUT_BUDGET]),
    prompt_tokens=st.none() | st.integers(1, 10**6),
    window=st.none() | st.integers(16, 10**6),
)
traits = st.fixed_dictionaries({"up": st.booleans(), "window": st.none() | st.integers(500, 20000)})


@given(st.lists(verdicts | overflows, min_size=3, max_size=3), traits, traits, traits, st.booleans())
def test_every_request_ends_within_the_deadline(replies, a, b, f, to_fallback):
    play = Play([own("a", **a), own("b", **b), spare("f", **f)], 5000, 32000, to_fallback=to_fallback)
    play.against(**dict(zip("abf", replies, strict=True)))
    assert play.verdict
    assert play.now <= 60 + 1e-6


@given(st.lists(verdicts, min_size=3, max_size=3), traits, traits, traits)
def test_nothing_but_an_overflow_compresses(replies, a, b, f):
    play = Play([own("a", **a), own("b", **b), spare("f", **f)], 5000)
    assert "compress" not in play.against(**dict(zip("abf", replies, strict=True))).steps
