import re
from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.manual import PAGES, tokens, under_headings
from tests.support.process import ROOT


def local_links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    addresses = [urlsplit(address) for t in inline if (address := t.attrs.get("href") or t.attrs.get("src"))]
    return [
        ((page.parent / unquote(address.path)).resolve() if address.path else page, unquote(address.fragment))
        for address in addresses
        if not address.scheme
    ]


def anchors(page):
    """As GitHub makes them."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading, _ in under_headings(page)}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    links = local_links(page)
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path.name, anchor) for path, anchor in links if anchor and anchor not in anchors(path)] == []


def test_the_readme_leads_to_the_index_and_the_index_to_every_page():
    readme, *manual = PAGES
    index = readme.parent / "docs/README.md"
    assert index in {path for path, _ in local_links(readme)}
    assert set(manual) - {path for path, _ in local_links(index)} == {index}


def test_every_page_leads_to_the_glossary():
    glossary = ROOT / "docs/glossary.md"
    assert [page for page in PAGES if glossary not in {path for path, _ in local_links(page)}] == [glossary]
