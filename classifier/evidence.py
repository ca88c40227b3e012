"""What the rules may look at, and the tests that they are built from."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

from classifier import quantities
from classifier.echo import without_echoes, without_ids, without_names
from classifier.envelope import Contents
from classifier.languages import translated

# The rules read this much from each end of the backend's own words: a traceback ends with its cause.
READ_EACH_END = 2048
PARTS_EACH_END = 64  # of its fields, and of its sentences

_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[A-Z]{2})(?=[A-Z][a-z]{2})")
_CJK = "[\u3040-\u9fff\uac00-\ud7af]"  # written with no space before or after a Latin word
_JOINER = re.compile(rf"_|(?<=[a-z])-(?=[a-z])|(?<=[a-z])(?={_CJK})|(?<={_CJK})(?=[a-z])")
_PLAIN = str.maketrans("’", "'", "\u0307")  # lowering the Turkish İ leaves a dot behind
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|[\n。！]")
_ADVICE = re.compile(
    r"(?:(?:^|[,;:(—–-] ?|\bor )\s?(?:please|try|reduce|shorten|lower|raise|increase|decrease|consider|adjust|use|set"
    r"|free(?! memory[: ]{1,4}(?:\d|on|is))|close|compact|loosen|either"
    r"|if you|to (?:continue|increase|fix)|you (?:can|may)|hint)\b"
    r"|\bplease\b|[请請](?!求)|\bbitte\b|\bveuillez\b|\bpor favor\b)(?:(?!because|since )[^:;,，])*+"
)
_CLAUSE_END = re.compile(r"(?<=[,;:，、；])")
_STATED_STATUS = re.compile(r"(?:error code|status(?: code)?|http|returned|^)[ :=]{0,2}([45]\d\d)\b(?! tokens)")
_SHORTEN = translated("shorten")
_STATUS = re.compile(r"[45][0-9][0-9]")


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    status: int | None  # the innermost one, since a proxy in between may give its own
    codes: str  # one a line, spelled as words
    text: str  # lower case, without echoes
    facts: tuple[str, ...]  # its sentences, without their advice: "or reduce context length" says nothing of the cause
    tokens: quantities.Tokens
    fields: Mapping[str, float]
    opening: str  # how the innermost message begins, echoes and all


Test = Callable[[Evidence], bool]


def gather(status: int | None, contents: Contents) -> Evidence:
    text = _THOUSANDS.sub("", _spell(_own_words(contents.prose)))
    facts = (_without_advice(sentence.strip()) for sentence in _ends(_SENTENCE_END.split(text)))
    return Evidence(
        status=_innermost_status(status, contents.codes, text),
        codes=_spell(without_ids("\n".join(dict.fromkeys(contents.codes))[:READ_EACH_END])),
        text=text,
        facts=tuple(dict.fromkeys(filter(None, facts))),
        tokens=quantities.tokens(text, contents.numbers),
        fields=contents.numbers,
        opening=contents.message[:200].lower(),
    )


def _without_advice(sentence: str) -> str:
    """Other languages may put the verb last, so there the whole clause goes."""
    clauses = _CLAUSE_END.split(_ADVICE.sub("", sentence))
    return "".join(clause for clause in clauses if not _pattern(_SHORTEN).search(clause))


def _own_words(prose: list[str]) -> str:
    words = "\n".join(map(without_echoes, _ends(prose)))
    if len(words) > 2 * READ_EACH_END:
        words = f"{words[:READ_EACH_END]}\n{words[-READ_EACH_END:]}"
    return without_ids(without_names(words))


def _ends(parts: list[str]) -> list[str]:
    kept = list(dict.fromkeys(filter(None, parts)))
    del kept[PARTS_EACH_END:-PARTS_EACH_END]
    return kept


def _spell(text: str) -> str:
    """OutOfMemory, out_of_memory and out-of-memory all become the same words."""
    return _JOINER.sub(" ", _CAMEL.sub(" ", text).lower()).translate(_PLAIN)


def _innermost_status(status: int | None, codes: list[str], text: str) -> int | None:
    stated = [code for code in codes if _STATUS.fullmatch(code)]
    if stated:
        return int(stated[-1])
    if status is not None and status >= 400:
        return status
    found = _STATED_STATUS.search(text)
    return int(found[1]) if found else None


# Compiled on first use, which keeps the import quick.
_pattern = cache(re.compile)


def says(*vocabularies: str, unless: str | None = None) -> Test:
    """One sentence has a word from each vocabulary."""

    def holds(sentence: str) -> bool:
        return all(_pattern(words).search(sentence) for words in vocabularies) and not (
            unless and _pattern(unless).search(sentence)
        )

    return lambda evidence: any(map(holds, evidence.facts))


def mentions(vocabulary: str) -> Test:
    """Anywhere in the backend's own words, advice included."""
    return lambda evidence: bool(_pattern(vocabulary).search(evidence.text))


def opens(vocabulary: str) -> Test:
    """The message begins so. This alone sees echoes, so use it only where the echo's form tells who wrote it."""
    return lambda evidence: bool(_pattern(vocabulary).match(evidence.opening))


def coded(vocabulary: str) -> Test:
    return lambda evidence: bool(_pattern(vocabulary).search(evidence.codes))


def names(vocabulary: str) -> Test:
    """As a code or in a sentence."""
    return either(coded(vocabulary), says(vocabulary))


def status(*statuses: int | None) -> Test:
    return lambda evidence: evidence.status in statuses


def either(*tests: Test) -> Test:
    return lambda evidence: any(test(evidence) for test in tests)


def both(*tests: Test) -> Test:
    return lambda evidence: all(test(evidence) for test in tests)


def never(*tests: Test) -> Test:
    return lambda evidence: not any(test(evidence) for test in tests)
