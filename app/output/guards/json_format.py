"""The guard for an answer that was asked for as JSON. It reads the text as the mending has left it.

- A call, a refusal, a limit or the client's own `stop` explains why the text is not JSON.
- An empty text is another guard's finding.
- An engine may go on from the client's prefill, echo it, or ignore it. Any of these readings may be the good one.
"""

from app.output.continuation import FENCE
from app.output.json_text import TOO_BIG, format_of, is_unfinished_json, unfenced, values_of
from app.output.schema_check import breach
from app.output.stage import Ending, InvalidAnswer, Stage, StageContext
from classifier import Fault
from engines.chat.answer import CUT_SHORT, Choice
from engines.chat.complaint import Complaint


class JsonGuard(Stage):
    is_transparent = True

    @staticmethod
    def applies_to(context: StageContext) -> bool:
        return context.request.is_guarded and format_of(context.request.body) is not None

    def finish(self, choice: Choice) -> Ending:
        is_explained = choice.tool_calls or choice.message_extra.get("refusal") or choice.finish_reason in CUT_SHORT
        return Ending([], choice, None if is_explained or not choice.text.strip() else self._judged(choice.text))

    def _judged(self, text: str) -> InvalidAnswer | None:
        wanted = format_of(self._request.body)
        assert wanted
        readings = self._readings(text)
        if not (values := values_of(readings)):
            if self._request.stops and any(map(is_unfinished_json, readings)):
                return None
            complaint = Complaint("the answer must be one valid JSON value, with nothing around it")
            description = "The answer is not JSON, which the request asked for"
            return InvalidAnswer(Fault.BAD_JSON, description, complaint=complaint, spoils_text=True)
        breaches = [None if value is TOO_BIG else breach(wanted.schema, value) for value in values]
        if not (all(breaches) and (first := breaches[0])):
            return None
        return InvalidAnswer(
            Fault.BAD_JSON,
            f"The answer's JSON breaks a '{first.keyword}' rule of its format",
            complaint=Complaint(f"the JSON does not follow its schema{first.where}: {first.message}"),
            spoils_text=True,
            is_usable=not (wanted.is_strict or self._request.strict_format),
        )

    def _readings(self, text: str) -> list[str]:
        prefill = self._request.prefill
        readings = [text, prefill + text, text.removeprefix(prefill)]
        if FENCE in prefill:  # the client's own fence, which it expects to be closed
            opened = (each[each.find(FENCE) :] for each in readings)
            readings += [each[inside] for each in opened if (inside := unfenced(each))]
        return list(dict.fromkeys(readings))
