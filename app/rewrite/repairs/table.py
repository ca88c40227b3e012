"""The repairs. Each row has the refusal that it answers, the smallest change that cures it, and what is lost.

- A request goes upstream as written, until a backend refuses it or is known to.
- The first row that answers a refusal and changes the request is taken. If that is refused too, the next is.
- Never dropped: tools, a tool's parameter, anybody's text, `response_format`, a limit on output. Earlier reasoning may
  go, and a tool that is forced by name may be offered alone.
- A change gives None where the target cannot serve this request at all.
"""

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

from app.core.records import Action
from app.rewrite.repairs import fields, history, media, schemas
from classifier import Cause, Reason
from classifier.refusals import Refusal
from engines.chat.request import Endpoint, Request, chat_size

Change = Callable[[Request, str], Request | None]
NOT_TAKEN = r"(?:not|n't) support|unsupported|only supported|no endpoints|not loaded|not (?:a )?multi-?modal"
NOT_A_PART = r"unknown variant|invalid value|expected to be|invalid message format|invalid content type"
OF_MEDIA = r"image|vision|modal|audio|video|\bfile\b|\bpdf|\bcontent\b|message format"
OF_ONE_FILE = r"unsupported (?:image|audio|file)\b(?! input)|(?:image|audio|file|mime) (?:format|type|size)|at most \d"
OF_ONE_FILE += r"|decod|base64|corrupt|identify|truncated|download|fetch|(?:failed|unable) to (?:load|open|read)"
BATCH = "batch"
OF_A_BATCH = (
    r"batch|too many (?:inputs|texts|items)|per request|(?:inputs?|array|list)\b.{0,60}\b(?:items|elements|length)"
)
OF_A_RESULT = r"invalid .?messages|\btool\b.{0,80}(?:image|content)|image.{0,80}(?:\btool|\buser\b)"
NOT_JSON = r"arguments|unterminated string|expecting (?:'.'|value|property)|unexpected end of|extra data|invalid json"
OF_A_SCHEMA = r"schema|grammar|samplers|function_declarations|\btools\b.{0,80}(?:parameters|properties)|tool parameter"
OF_A_TEMPLATE = r"template|jinja|cannot unmarshal"
NOT_OF_A_SCHEMA = r"raise_exception|reasoning.effort|\broles?\b|grammar stack|install|needs xgrammar"
NO_TOOLS = (
    r"support (?:for )?(?:tools|tool (?:use|call)|function call)|enable-auto-tool-choice|requires --jinja"
    r"|(?:tools|tool (?:use|call\w*)|function calling) (?:is|are) not (?:supported|enabled)"
)


@dataclass(frozen=True, slots=True)
class RepairRule:
    name: str  # public, in x-failwise-repaired
    answers: Callable[[Refusal], bool]
    change: Change
    _: KW_ONLY
    loses: str = ""
    arguments: Callable[[Refusal, Request], Iterable[str]] = lambda refusal, request: [""]  # a field, say
    # What else of a request may have been the cause of the refusal, where there is one. See `Repair.evidence`.
    evidence: Callable[[Request, str, Refusal | None], set[str]] = lambda request, argument, refusal: set()
    is_remembered: bool = True  # false where the refusal shows nothing about other requests
    action: Action = Action.REPAIR


class Repair(NamedTuple):
    """An edit: a row of the table, and what it is to be applied to. It is stored."""

    name: str
    argument: str = ""
    # Digests of what the refused request held. A request that lacks any of it has not been shown to need this repair.
    evidence: tuple[str, ...] = ()

    @property
    def rule(self) -> RepairRule:
        return BY_NAME[self.name]

    def apply(self, request: Request) -> Request | None:
        if self.name not in BY_NAME:  # a replica of a later release may have stored it
            return request
        if request.endpoint is Endpoint.EMBEDDINGS or self.name == BATCH:
            return fields.in_smaller_batches(request, self.argument) if self.name == BATCH else request
        if not request.generates:
            return request
        if self.evidence and not self.rule.evidence(request, self.argument, None).issuperset(self.evidence):
            return request
        changed = self.rule.change(request, self.argument)
        if changed is None or changed is request or changed.body == request.body:
            return changed and request
        return replace(changed, estimated_tokens=chat_size(changed.body)) if request.messages else changed


def saying(*patterns: str, unless: str | None = None) -> Callable[[Refusal], bool]:
    return lambda refusal: all(map(refusal.says, patterns)) and not (unless and refusal.says(unless))


def _refuses_a_batch(refusal: Refusal) -> bool:
    """llama-server's physical batch bounds one text, so no split would help."""
    is_too_large = refusal.verdict.reason is Reason.PAYLOAD_TOO_LARGE or refusal.says(OF_A_BATCH)
    return is_too_large and not refusal.says("physical batch")


def _names_a_field(refusal: Refusal) -> bool:
    return bool(refusal.unknown_fields)


def _these_schemas(refusal: Refusal, request: Request) -> list[str]:
    return [schemas.schemas_digest(request)]


REPAIR_RULES = (
    RepairRule("developer_role", saying(r"developer|unexpected message role"), history.developer_as_system),
    RepairRule("roles", lambda r: r.verdict.cause is Cause.ROLE_ORDER, history.roles_in_order, action=Action.REORDER),
    RepairRule("reply_after_tool", lambda r: r.verdict.cause is Cause.ROLE_ORDER, history.with_reply_after_results),
    RepairRule("tool_media", saying(OF_A_RESULT), history.with_tool_media_moved),
    RepairRule("json_object", saying(r"json.(?:object|schema)"), fields.json_object_as_schema),
    RepairRule(BATCH, _refuses_a_batch, fields.in_smaller_batches, arguments=fields.smaller_batch),
    RepairRule("arguments", saying(NOT_JSON), history.arguments_as_objects),
    RepairRule("call_ids", saying(r"call.id", r"length of 9|9 (?:char|alpha)|too long"), history.with_short_call_ids),
    RepairRule(
        "null_content", saying(r"content", r"got null|<nil>|nonetype|missing|must be"), history.content_not_null
    ),
    RepairRule(
        "reasoning_field",
        saying(r"reasoning_content.{0,40}(?:missing|must be passed|required)|missing .?reasoning_content"),
        history.with_reasoning_content,
    ),
    RepairRule("thought_signature", saying(r"missing (?:a )?.?thought_signature"), history.with_thought_signatures),
    RepairRule("prefix_flag", saying(r"assistant with prefix true"), history.with_prefix_flag),
    RepairRule("limit_name", _names_a_field, fields.limit_renamed, arguments=fields.limits_refused),
    RepairRule("empty_tools", saying(r"\btools\b|tool_choice"), fields.without_empty_tools),
    RepairRule("forced_tool", saying(r"tool.?choice"), fields.forced_tool_alone),
    RepairRule(
        "tools_thinking",
        saying(
            r"tools (?:with|and) (?:reasoning|thinking)|(?:reasoning|thinking)\w* (?:with|and) (?:function )?tools",
            NOT_TAKEN,
        ),
        fields.tools_without_thinking,
        loses="The model does not think while it is offered tools",
    ),
    RepairRule(
        "effort",
        saying(r"support thinking|think value|reasoning.(?:effort|value|level)"),
        fields.without_effort,
        loses="The model thinks as much as it does by default",
        arguments=lambda refusal, request: [fields.effort_of(request)],
        evidence=lambda request, _, refusal: fields.evidence(request, "reasoning_effort", refusal),
    ),
    RepairRule("tools", saying(NO_TOOLS), fields.needs_tools),
    RepairRule(
        "tool_choice",
        saying(r"tool.?choice", rf"{NOT_TAKEN}|incompatible|supported values"),
        fields.free_tool_choice,
        loses="The model may answer with no call",
        arguments=lambda refusal, request: [fields.choice_and_thinking(request)],
    ),
    RepairRule(
        "thinking_off",
        saying(r"prefill", r"thinking"),
        fields.prefill_without_thinking,
        loses="The model does not think before it goes on",
    ),
    RepairRule(
        "reasoning",
        saying(r"both content and thinking"),
        fields.without_reasoning,
        loses="The model's earlier reasoning",
    ),
    RepairRule(
        "field",
        _names_a_field,
        fields.without_field,
        loses="What that field did",
        arguments=fields.unknown_fields,
        evidence=fields.evidence,
    ),
    RepairRule(
        "value",
        saying(r"unsupported value"),
        fields.without_value,
        loses="What that setting did",
        arguments=fields.values_refused,
        evidence=fields.evidence,
    ),
    RepairRule(
        "media",
        saying(rf"{NOT_TAKEN}|{NOT_A_PART}", OF_MEDIA, unless=OF_ONE_FILE),
        media.without_media,
        loses="The model does not see that media",
        arguments=media.kinds_refused,
        evidence=media.evidence,
    ),
    RepairRule(
        "earlier_media",
        saying(r"\b(?:image|audio|pdf)"),
        media.without_earlier_media,
        loses="The model does not see that media",
        is_remembered=False,
    ),
    RepairRule(
        "text_content",
        saying(r"expected a string|valid string|must be a string|concatenate str|'list' object"),
        history.content_as_strings,
    ),
    RepairRule(
        "strict",
        saying(r"\bstrict\b|'(?:additionalproperties|required)' is required"),
        schemas.not_strict,
        loses="The server does not enforce the tool's schema",
        arguments=_these_schemas,
    ),
    RepairRule(
        "patterns",
        saying(r"pattern must start"),
        schemas.without_unanchored_patterns,
        loses="The server does not enforce them",
    ),
    RepairRule(
        "schema_keyword",
        _names_a_field,
        schemas.without_keyword,
        loses="The server does not enforce it",
        arguments=schemas.keywords_refused,
    ),
    RepairRule(
        "schema",
        saying(rf"{OF_A_SCHEMA}|{OF_A_TEMPLATE}", unless=NOT_OF_A_SCHEMA),
        schemas.simplified,
        loses="The server does not enforce the constraints",
        arguments=_these_schemas,
    ),
)
BY_NAME = {rule.name: rule for rule in REPAIR_RULES}


def repairs_for(refusal: Refusal, sent: Request) -> tuple[tuple[Repair, ...], tuple[Repair, ...]]:
    """Those of the first row that changes the refused request.

    With none, those of the first that finds it impossible.
    """
    impossible: tuple[Repair, ...] = ()
    for rule in (rule for rule in REPAIR_RULES if rule.answers(refusal)):
        found = [
            Repair(rule.name, argument, tuple(sorted(rule.evidence(sent, argument, refusal))))
            for argument in rule.arguments(refusal, sent)
        ]
        results = {repair: repair.apply(sent) for repair in found}
        if None in results.values():
            impossible = impossible or tuple(repair for repair, result in results.items() if result is None)
        elif helpful := tuple(repair for repair, result in results.items() if result is not sent):
            return helpful, ()
    return (), impossible


def repairs_for_lack_of(abilities: Iterable[str]) -> list[Repair]:
    """From what an engine says that a model cannot take."""
    return [Repair("tools") if each == "tools" else Repair("media", each) for each in sorted(abilities)]
