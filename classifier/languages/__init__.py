"""The vocabularies in languages other than English. Each language has words for every concept.

The words are stems. One that an error uses only when negated ("supported", "enough") stands without its negation,
which spares the rules each language's word order. None may match an English word of another meaning.
"""

from classifier.languages.east_asian import CHINESE, JAPANESE, KOREAN
from classifier.languages.eastern import POLISH, RUSSIAN, TURKISH
from classifier.languages.germanic import DUTCH, GERMAN
from classifier.languages.romance import FRENCH, ITALIAN, PORTUGUESE, SPANISH

LANGUAGES = (CHINESE, JAPANESE, KOREAN, GERMAN, DUTCH, FRENCH, SPANISH, PORTUGUESE, ITALIAN, RUSSIAN, POLISH, TURKISH)

# Of further languages, only enough to tell a lack of memory from an overflow.
_FURTHER = {
    "memory": r"bộ nhớ|\bmemori\b|pamě[tť]|пам'ят|\bminnet?\b|hukommelse|\bmuisti|μνήμη|ذاكرة|حافظه|זיכרון|मेमोरी"
    r"|หน่วยความจำ",
    "context": r"ngữ cảnh",
    "length": r"độ dài",
    "exceeds": r"перевищ|překro|vượt|melebihi|översk|تجاوز",
    "lacks": r"không đủ|\bhết\b|tidak (?:cukup|mencukupi)|nedostat|недостатньо|otillräck|slut på|ikke nok|ei riitä"
    r"|ανεπαρκ|غير كاف|کافی نیست|אין מספיק|अपर्याप्त|ไม่เพียงพอ|ไม่พอ",
}


def translated(concept: str) -> str:
    """One pattern for the concept in all of them."""
    patterns = [language[concept] for language in LANGUAGES]
    return "|".join(dict.fromkeys(filter(None, [*patterns, _FURTHER.get(concept)])))
