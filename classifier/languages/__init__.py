"""The vocabularies in languages other than English. A word is here only if an error under test shows it.

The words are stems. One that an error uses only when negated ("supported", "enough") stands without its negation,
which spares the rules each language's word order. None may match an English word of another meaning.
"""

from classifier.languages.east_asian import CHINESE, JAPANESE, KOREAN, VIETNAMESE
from classifier.languages.eastern import POLISH, RUSSIAN, TURKISH
from classifier.languages.germanic import DUTCH, GERMAN
from classifier.languages.romance import FRENCH, ITALIAN, PORTUGUESE, SPANISH

LANGUAGES = (
    *(CHINESE, JAPANESE, KOREAN, VIETNAMESE),
    *(GERMAN, DUTCH),
    *(FRENCH, SPANISH, PORTUGUESE, ITALIAN),
    *(RUSSIAN, POLISH, TURKISH),
)


def translated(concept: str) -> str:
    """One pattern for the concept in all of them."""
    stems = dict.fromkeys(stem for language in LANGUAGES for stem in language.get(concept, ()))
    if not stems:
        raise LookupError(f"no language has a word for {concept!r}")  # an empty pattern would match everything
    return "|".join(stems)
