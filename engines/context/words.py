"""The words of a text that say what it is about, and those that tell a fact. Only the lists of words are English."""

import re

from engines.context.identifiers import identifiers

HANGUL = "\uac00-\ud7a3"
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"  # Thai to Burmese, Khmer, kana and Han
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0971-\u0dff"  # accents and vowel signs: `\w` omits them
STEM = 5  # characters
SHORTEST_STEM = 3
_FUNCTION_WORDS = """
about after again all also am an and any are as at be because been before being both but by can could did do does
doing don done for from get got had has have he her here him his how if in into is it its just let like ll many may me
might more most much my no not now of off ok okay on once only or other our out over own please re same shall she
should so some still such than thank thanks that the their them then there these they this those to too up us ve very
was we were what when where which while who whom whose why will with would yes you your
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_NUMBER_WORDS = """two three four five six seven eight nine ten eleven twelve (?:thir|four|fif|six|seven|eigh|nine)teen
(?:twen|thir|for|fif|six|seven|eigh|nine)ty hundred thousand million dozen"""
_WORD = re.compile(rf"([{UNSPACED}]+)|([{HANGUL}]+)|(?:[^\W_{UNSPACED}{HANGUL}]++|[{_MARKS}])++")
_ENDING = re.compile(r"(?:ies|ied|ing|ed|es|(?<!s)s|e|y)$")
_ENUMERATOR = re.compile(r"^\W*\d\d?[.)] ", re.MULTILINE)
_NUMBER = re.compile(rf"\d+(?:[.,:]\d+)*|\b(?:{'|'.join(_NUMBER_WORDS.split())})\b|[二三四五六七八九十百千万]+")
_CAPITALISED = r"[A-ZÀ-ÞА-Я][^\W\d_]+"
_NAME = re.compile(rf"(?<=[^\W_] |, ){_CAPITALISED}|[\u30a1-\u30fc]{{3,}}")  # inside a sentence, or in katakana
_REVISION = re.compile(
    r"\b(?:actually|correction|instead|rather|no longer|changed?|moved|scratch that|i meant?|must|never|always)\b",
    re.IGNORECASE,
)


def stems(text: str) -> list[str]:
    """In order, without function words. A script with no spaces gives each pair of characters."""
    found: list[str] = []
    for match in _WORD.finditer(text.casefold()):
        word = match[0]
        if match[1]:
            found += (word[start : start + 2] for start in range(max(1, len(word) - 1)))
        elif match[2]:  # particles and endings join a Korean word, whose root mostly has two syllables
            found.append(word[:2])
        elif word not in FUNCTION_WORDS and (len(word) > 1 or word.isdigit()):
            found.append(word if has_digit(word) else _stem(word))
    return found


def has_digit(word: str) -> bool:
    return not word.isalpha() and any(map(str.isdigit, word))


def _stem(word: str) -> str:
    """The start that a word's forms share. A cut serves most languages that inflect at the end."""
    bare = _ENDING.sub("", word)
    return (bare if len(bare) >= SHORTEST_STEM else word)[:STEM]


def facts(text: str) -> set[str]:
    """Its numbers, names and identifiers."""
    names = (name for name in _NAME.findall(text) if name.lower() not in FUNCTION_WORDS)
    return {*_NUMBER.findall(_ENUMERATOR.sub("", text)), *names, *identifiers(text)}


def revises(text: str) -> bool:
    """Whether it seems to correct something, or to set a rule."""
    return bool(_REVISION.search(text))
