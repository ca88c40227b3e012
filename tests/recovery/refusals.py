"""For each repair: refusals that call for it, a request that they refuse, and what shows that it was cured.

The wordings are the servers' own, from their source or from public reports.
"""

from typing import Any, NamedTuple

from tests.support.chat import QUESTION

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
PDF = {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,AAAA"}}
PREFILL = [*QUESTION, {"role": "assistant", "content": "She"}]
FORCED = {"type": "function", "function": {"name": "find"}}


class Case(NamedTuple):
    name: str
    wordings: list[str]
    body: dict[str, Any]
    gone: str = ""  # from the JSON of the repaired request
    there: str = ""


def tool(name="find", definitions=None, more=None, **properties):
    parameters = {"type": "object", "properties": properties} | ({"$defs": definitions} if definitions else {})
    return {
        "type": "function",
        "function": {"name": name, "description": "d", "parameters": parameters, **(more or {})},
    }


def after_a_call(arguments="{}", result="done", **fields):
    call = {"id": "call_0", "type": "function", "function": {"name": "find", "arguments": arguments}}
    turn = {"role": "assistant", "content": "", "tool_calls": [call], **fields}
    return [*QUESTION, turn, {"role": "tool", "tool_call_id": "call_0", "content": result}]


def after_showing(part):
    shown = {"role": "user", "content": [{"type": "text", "text": "Look"}, part]}
    return [shown, {"role": "assistant", "content": "I cannot."}, *QUESTION]


def case(name, *wordings, gone="", there="", messages=QUESTION, **fields):
    return Case(name, list(wordings), {"messages": messages, **fields}, gone, there)


CASES = [
    case(
        "developer_role",
        "messages[0].role: unknown variant `developer`, expected one of `system`, `user`, `assistant`, `tool`",
        "chat template rejected the request: Unexpected message role.",
        messages=[{"role": "developer", "content": "Be brief."}, *QUESTION],
        gone="developer",
        there="Be brief.",
    ),
    case(
        "roles",
        "Conversation roles must alternate user/assistant/user/assistant/...",
        messages=QUESTION * 2,
        there="?\\n\\nWhat",
    ),
    case(
        "reply_after_tool",
        "Unexpected role 'user' after role 'tool'",
        messages=[*after_a_call(), *QUESTION],
        there="I have read the results",
    ),
    case(
        "tool_media",
        "Invalid 'messages' in payload. Please check the structure of your 'messages' and try again.",
        "Image URLs are only allowed for messages with role 'user', but this message with role 'tool' has one.",
        messages=after_a_call(result=[{"type": "text", "text": "The page:"}, IMAGE]),
        there="The page:\\n\\n[The image is in the next message.]",
    ),
    case(
        "json_object",
        "'response_format.type' must be 'json_schema' or 'text'",
        response_format={"type": "json_object"},
        there='"schema": {"type": "object"}',
    ),
    case(
        "tools_thinking",
        "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions.",
        tools=[tool()],
        there='"reasoning_effort": "none"',
    ),
    case(
        "effort",
        '"m" does not support thinking',
        'think value "medium" is not supported for this model',
        'reasoning_effort "medium" is not supported by the chat template, supported levels: low, high',
        reasoning_effort="medium",
        tools=[tool(path={"type": "string", "maxLength": 9})],
        gone="medium",
        there='"maxLength": 9',
    ),
    case(
        "field",
        "`top_p` is deprecated for this model.",
        "`temperature` and `top_p` cannot both be specified for this model. Please use only one.",
        temperature=0.5,
        top_p=0.9,
        gone="top_p",
        there="temperature",
    ),
    case(
        "arguments",
        "Failed to parse tool call arguments as JSON: [json.exception.parse_error.101] parse error "
        "at line 1, column 131",
        "Expecting ',' delimiter: line 1 column 54 (char 53)",
        "unexpected end of data: line 1 column 133 (char 132)",
        "Assistant tool call function.arguments must be valid JSON.",
        messages=after_a_call('{"path": "a.t'),
        there='{\\"input\\":',
    ),
    case(
        "call_ids",
        "Tool call id was call_0 but must be a-z, A-Z, 0-9, with a length of 9.",
        messages=after_a_call(),
        gone="call_0",
    ),
    case(
        "null_content",
        "Invalid value for 'content': expected a string, got null.",
        "invalid message content type: <nil>",
        messages=after_a_call(content=None),
        gone="null",
    ),
    case(
        "reasoning_field",
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
        "thinking is enabled but reasoning_content is missing in assistant tool call message at index 32",
        messages=after_a_call(reasoning="Look first."),
        there='"reasoning_content": "Look first."',
    ),
    case(
        "thought_signature",
        "Function call is missing a thought_signature in functionCall parts.",
        messages=after_a_call(),
        there="thought_signature",
    ),
    case(
        "prefix_flag",
        "Expected last role User or Tool (or Assistant with prefix True) for serving but got assistant",
        messages=PREFILL,
        there='"prefix": true',
    ),
    case(
        "limit_name",
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        max_tokens=9,
        gone='"max_tokens"',
        there='"max_completion_tokens": 9',
    ),
    case(
        "limit_name",
        "[{'type': 'extra_forbidden', 'loc': ('body', 'max_completion_tokens'), 'msg': 'Extra "
        "inputs are not permitted'}]",
        max_completion_tokens=9,
        gone="completion",
        there='"max_tokens": 9',
    ),
    case("empty_tools", "[] is too short - 'tools'", tools=[], tool_choice="auto", gone="tool"),
    case(
        "forced_tool",
        "Invalid tool_choice type: 'object'. Supported string values: none, auto, required",
        tools=[tool(), tool("other")],
        tool_choice=FORCED,
        gone="other",
        there='"tool_choice": "required"',
    ),
    case(
        "tool_choice",
        "tool_choice 'required' is incompatible with thinking enabled",
        "Thinking mode does not support this tool_choice",
        "No endpoints found that support the provided 'tool_choice' value.",
        tools=[tool()],
        tool_choice="required",
        gone="tool_choice",
    ),
    case(
        "thinking_off",
        "Assistant response prefill is incompatible with enable_thinking.",
        messages=PREFILL,
        there='"enable_thinking": false',
    ),
    case(
        "media",
        "image input is not supported - hint: if this is unexpected, you may need to provide the mmproj",
        "Invalid content type. image_url is only supported by certain models.",
        "No endpoints found that support image input",
        "ValueError: Vision add-on is not loaded, but images were provided for processing",
        messages=after_showing(IMAGE),
        gone="base64",
        there="An image was left out",
    ),
    case(
        "media",
        "Invalid value: file. Supported values are: 'text','image_url','video_url' and 'video'.",
        "content blocks are expected to be either text or image_url type",
        "unsupported content[].type",
        "invalid message format",
        messages=[*after_a_call(result=[PDF]), {"role": "user", "content": [IMAGE]}],
        gone="application/pdf",
        there="image/png",
    ),
    case(
        "media",
        "this model does not support image input",
        messages=[
            *after_a_call(),
            {"role": "user", "content": [{"type": "text", "text": "Attached image(s) from tool result:"}, IMAGE]},
        ],
        gone="base64",
    ),
    case(
        "earlier_media",
        "At most 1 image(s) may be provided in one request.",
        "Failed to load image or audio file",
        messages=[*after_showing(IMAGE)[:-1], {"role": "user", "content": [dict(IMAGE)]}],
        there="left out",
    ),
    case(
        "text_content",
        "messages[9]: invalid type: sequence, expected a string at line 1 column 45446",
        "Input should be a valid string",
        messages=[{"role": "user", "content": [{"type": "text", "text": each} for each in "ab"]}],
        there='"a\\n\\nb"',
    ),
    case(
        "field",
        "property 'store' is unsupported, did you mean 'stop'?",
        'Unknown name "store": Cannot find field.',
        "Unrecognized request argument supplied: store",
        "unknown field `store`",
        store=False,
        stop="END",
        gone="store",
        there="END",
    ),
    case(
        "reasoning",
        "Cannot pass both content and thinking in an assistant message with tool calls!",
        messages=after_a_call(reasoning="Hm."),
        gone="Hm.",
    ),
    case(
        "value",
        "Unsupported value: 'temperature' does not support 0.2 with this model.",
        temperature=0.2,
        gone="temperature",
    ),
    case(
        "field",
        "property 'reasoning_content' is unsupported",
        messages=after_a_call(result=[PDF], reasoning_content="Hm."),
        gone="Hm.",
        there="base64",
    ),
    case(
        "schema",
        "Invalid value at tools[0].function_declarations[1].parameters (TYPE_STRING), 1",
        tools=[tool(size={"enum": [1, 2]})],
        there='"type": "integer"',
    ),
    case("field", "Model grok does not support parameter reasoningEffort.", reasoning_effort="low", gone="reasoning"),
    case(
        "field",
        "'messages.4' : property 'reasoning_content' is unsupported",
        messages=after_a_call(reasoning_content="Look first."),
        gone="reasoning",
    ),
    case(
        "field",
        "tools.0.custom.strict: Extra inputs are not permitted",
        "Extra inputs are not permitted, field: 'tools[0].strict', value: True",
        tools=[tool(more={"strict": True})],
        gone="strict",
    ),
    case(
        "strict",
        "Invalid schema for function 'find': In context=(), 'additionalProperties' is required to "
        "be supplied and to be false.",
        tools=[tool(more={"strict": True})],
        gone="strict",
    ),
    case(
        "patterns",
        "JSON schema conversion failed:\nPattern must start with '^' and end with '$'",
        tools=[tool(pattern={"type": "string", "pattern": "[a-z]+"}, kept={"type": "string", "pattern": "^a$"})],
        gone='"pattern": "[a-z]+"',
        there='"pattern": "^a$"',
    ),
    case(
        "schema_keyword",
        'Unknown name "const" at '
        "'tools[0].function_declarations[0].parameters.properties[3].value': Cannot find field.",
        tools=[tool(kind={"const": "file"})],
        gone="const",
        there='"enum": ["file"]',
    ),
    case(
        "schema",
        "Failed to initialize samplers: failed to parse grammar",
        "The provided JSON schema contains features not supported by xgrammar.",
        tools=[tool(name_={"type": "string", "maxLength": 99999})],
        gone='"maxLength"',
        there="(maxLength: 99999)",
    ),
    case(
        "schema",
        'JSON schema conversion failed:\nUnrecognized schema: {"description":"Anything"}',
        tools=[tool(definitions={"Any": {"description": "Anything"}}, value={"$ref": "#/$defs/Any"})],
        gone="$ref",
        there="anyOf",
    ),
]
