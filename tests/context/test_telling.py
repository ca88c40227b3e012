"""Which summaries are believed, and which lines are kept word for word. The examples are model-labelled."""

import pytest

from engines.context.contract import Digest, Job
from engines.context.digest import excerpts
from engines.context.summarize import INSTRUCTIONS, SummarizeEngine, closing, tells_of
from tests.context.histories import QUESTION, say, spelled

PLAN = [
    "user: I am planning a birthday dinner for my sister Ingrid in Bergen, on 14 March.",
    "assistant: Lovely. I can help with the next steps. Shall I take notes? 1. The guests. 2. The food. 3. The room.",
    "user: She eats no red meat, and we would like a quiet table near the window. The budget is 900 euros.",
]
CHINESE = ["user: 我想给妹妹订生日晚餐，她不吃红肉，最好是靠窗的安静位置。"]
HINDI = ["user: मुझे बहन के जन्मदिन की दावत रखनी है, और खिड़की के पास शांत मेज़ चाहिए।"]
KOREAN = ["user: 여동생 생일에 저녁을 먹으려고 하는데, 창가 자리로 예약하고 싶어요."]
CHATTER = "I will take notes for you now. I can also help you plan next steps, set reminders or make predictions."


@pytest.mark.parametrize(
    ("summary", "source", "is_sound"),
    [
        ("The user wants a birthday dinner with a quiet table, and no red meat.", PLAN, True),
        ("Ingrid hat am 14. März Geburtstag. Essen in Bergen für 900 Euro.", PLAN, True),
        ("用户要订生日晚餐，不吃红肉。", CHINESE, True),
        ("बहन के जन्मदिन की दावत, खिड़की के पास शांत मेज़।", HINDI, True),
        ("여동생의 생일 저녁, 창가 자리를 예약.", KOREAN, True),
        ("ठीक है, मैं आपके लिए नोट्स लिखूँगा।", HINDI, False),
        ("네, 지금부터 메모를 하겠습니다.", KOREAN, False),
        (CHATTER, PLAN, False),
        ("1. Be helpful\n2. Be brief\n3. Ask questions", PLAN, False),
        ("Sorry, I cannot summarise this conversation.", PLAN, False),
        ("好的，我会为您做笔记。", CHINESE, False),
    ],
)
def test_a_summary_must_tell_of_its_source(summary, source, is_sound):
    assert tells_of(summary, source) is is_sound


@pytest.mark.parametrize(
    "answer",
    [INSTRUCTIONS, closing(2000), "I cannot. If you need further assistance, feel free to ask. Have a great day!"],
)
def test_an_echo_of_the_instruction_or_a_courtesy_is_no_summary_although_the_source_has_its_phrases(answer):
    source = [
        "user: Copy names and numbers exactly, and keep the user's goals and constraints in mind.",
        "assistant: Done. If you need further assistance, feel free to ask. Have a great day!",
    ]
    assert not tells_of(answer, PLAN + source)


def small_talk(turns):
    said = (
        "That sounds lovely, and there is so much more that could be said about it, as it always is with such things. "
    )
    return [say(("user", "assistant")[turn % 2], said.replace("always", "often") * 3) for turn in range(turns)]


@pytest.mark.parametrize(
    "told",
    ["We will be fourteen people.", "Ask for Ingrid at the door.", "Actually, make it lunch.", "Room 12 is ours."],
)
@pytest.mark.parametrize("before", ["", "Well, there is not much to add, as the day has been a slow one so far. " * 4])
def test_a_line_that_tells_something_is_kept_wherever_it_stands(told, before):
    assert told in excerpts([*small_talk(4), say("user", before + told), *small_talk(60)], 600)


@pytest.mark.parametrize(
    ("answer", "digest"),
    [
        ("It sounds lovely, and there is much to say about such things, as is often the case.", Digest.UNRELATED),
        ("A birthday dinner for Ingrid in Bergen.", Digest.SUMMARY),
        ("", Digest.UNUSABLE),
        (TimeoutError(), Digest.TIMED_OUT),
        (OSError(), Digest.CALL_FAILED),
    ],
)
async def test_what_stands_for_the_turns_is_reported(answer, digest):
    async def model(key, messages):
        if isinstance(answer, Exception):
            raise answer
        return answer

    reported = []
    history = [*small_talk(2), say("user", PLAN[0]), *small_talk(60)[1:], QUESTION]
    short = await SummarizeEngine().compress(history, Job(2000, 1.0, model, task_room=32768, report=reported.append))
    assert (reported, bool(answer) and f"\\n{answer}\\n" in spelled(short)) == ([digest], digest is Digest.SUMMARY)
