import re

import pytest

from classifier import Failure, classify
from classifier.languages import LANGUAGES, translated

CONCEPTS = sorted(set().union(*LANGUAGES))
# English that lies close to a stem of another language.
ENGLISH = (
    "generating creating compression expression longitude parametrized contextengine discovery collar filament "
    "message support supported valid invalid limited author invited champion"
)


def test_every_language_has_every_concept():
    for language in LANGUAGES:
        assert sorted(language) == CONCEPTS


@pytest.mark.parametrize("concept", CONCEPTS)
def test_no_stem_matches_english(concept):
    assert not re.search(translated(concept), ENGLISH)


@pytest.mark.parametrize(
    "message",
    [
        "Die Anfrage überschreitet die Obergrenze, Kontextlänge verringern",
        "要求が上限を超えました、コンテキスト長を減らしてください",
        "La solicitud supera el tope, reduzca la longitud del contexto",
        "İstek sınırı aştı, bağlam uzunluğunu azaltın",
    ],
)
def test_advice_to_shorten_is_no_overflow(message):
    assert not classify(Failure(400, body=message)).should_compress
