import json
import re
from pathlib import Path

import pytest

from classifier.envelope import unwrap
from classifier.evidence import gather
from classifier.languages import LANGUAGES, translated

HERE = Path(__file__).parent
CONCEPTS = sorted(set().union(*LANGUAGES))
STEMS = sorted({stem for language in LANGUAGES for stems in language.values() for stem in stems})
# English that lies close to a stem of another language.
ENGLISH = (
    "generating creating compression expression longitude parametrized contextengine discovery collar filament "
    "message model support supported valid invalid limited author invited champion"
)


def errors_under_test():
    for line in (HERE / "wordings.txt").read_text(encoding="utf-8").splitlines():
        if line and line[0] not in "#[":
            yield line.split(" ", 1)[1]
    for line in (HERE / "bodies.jsonl").read_text().splitlines():
        yield json.loads(line)["body"]


def test_an_error_under_test_shows_every_stem():
    shown = "\n".join(gather(None, unwrap(error)).text for error in errors_under_test())
    assert [stem for stem in STEMS if not re.search(stem, shown)] == []


def test_no_stem_hides_alternatives():
    assert [stem for stem in STEMS if "|" in re.sub(r"\(\?![^()]*\)", "", stem)] == []


def test_a_language_that_can_tell_an_overflow_knows_memory():
    assert [language for language in LANGUAGES if "memory" not in language] == []


@pytest.mark.parametrize("concept", CONCEPTS)
def test_no_stem_matches_english(concept):
    assert not re.search(translated(concept), ENGLISH)


def test_a_concept_without_words_is_refused():
    with pytest.raises(LookupError, match="weather"):
        translated("weather")
