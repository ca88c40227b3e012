"""Mutations that leave JSON valid, so that an input gets past the decoder."""

import ast
import json
import re
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

ROOT = Path(__file__).parent.parent
NUMBERS = (0, 1, -1, 2, 4096, 2**31, 2**63, -(2**63) - 1, 10**30, 10**400, 0.5, -0.0, 1e308)
TEXTS = (
    "",
    " ",
    "\n\n",
    "\r",
    "\0",
    "\u2028",
    "\ud83d",
    "🙂",
    "想想想",
    "İß",
    "٣²",
    "\\",
    '"',
    "'",
    "{",
    "[",
    "9" * 400,
)
DEPTHS = (2, 126, 129, 400)


def encoded(value: object) -> bytes:
    return json.dumps(value).encode()


def words_in(*patterns: str) -> list[str]:
    """A dictionary that follows the code: the words of the string literals in these source files."""
    assert all(any(ROOT.glob(pattern)) for pattern in patterns), patterns
    trees = [ast.parse(path.read_bytes()) for pattern in patterns for path in sorted(ROOT.glob(pattern))]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    literals = [node.value for node in nodes if isinstance(node, ast.Constant) and node not in docstrings]
    return sorted({word for text in literals if isinstance(text, str) for word in re.findall(r"\w{2,}", text)})


def _places(value: Any) -> Iterator[tuple[Any, Any]]:
    pending = [value]
    while pending:
        holder = pending.pop()
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])


class Mutator:
    def __init__(self, samples: list[Any], words: list[str]) -> None:
        self._samples, self._words = samples, words
        self._parts = [(key, json.dumps(holder[key])) for holder, key in _places(samples)]

    def json(self, data: bytes, rng: Random) -> bytes:
        try:
            root = [json.loads(data)]
            for _ in range(rng.choice((1, 1, 2, 4))):
                places = list(_places(root))
                holder, key = rng.choice(places[1:] or places)
                self._change(holder, key, rng, may_remove=holder is not root)
            return encoded(root[0])
        except (ValueError, RecursionError):
            return encoded(rng.choice(self._samples))

    def text(self, text: str, rng: Random) -> str:
        words = re.split(r"\b", text)
        start = rng.randrange(len(words))
        other = re.split(r"\b", rng.choice(self._parts)[1])
        phrase = "".join(other[rng.randrange(len(other)) :][: rng.randrange(1, 16)])
        new = rng.choice(("", rng.choice(self._words), rng.choice(TEXTS), str(rng.choice(NUMBERS)), phrase))
        words[start : start + rng.randrange(3)] = [rng.choice(("", " ")), new]
        return "".join(words)

    def _change(self, holder: Any, key: Any, rng: Random, may_remove: bool) -> None:
        old = holder[key]
        match rng.randrange(8):
            case 0 if may_remove:
                del holder[key]
            case 1 | 2 if isinstance(holder, list):
                holder.insert(key, rng.choice((self._like(key, rng), json.loads(json.dumps(rng.choice(holder))))))
            case 1:
                name, part = rng.choice(self._parts)
                holder[str(name)] = json.loads(part)
            case 2:
                holder[rng.choice(self._words)] = self._any(old, rng)
            case 3 | 4 if isinstance(old, str):
                holder[key] = self.text(old, rng)
            case 3 | 4 | 5:
                holder[key] = self._like(key, rng)
            case _:
                holder[key] = self._any(old, rng)

    def _like(self, key: str | int, rng: Random) -> Any:
        """What a sample has under the same name, or as an item of any array."""
        fitting = [part for name, part in self._parts if name == key or type(name) is type(key) is int]
        return json.loads(rng.choice(fitting or ["null"]))

    def _any(self, old: Any, rng: Random) -> Any:
        quoted = json.dumps(old)
        if rng.random() < 0.03:
            depth = rng.choice(DEPTHS)
            return json.loads("[" * depth + quoted + "]" * depth)
        word, plain = rng.choice(self._words), rng.choice((None, True, False, [], {}, [None], [{}]))
        wrapped = rng.choice((quoted, repr(old), [json.loads(quoted)], {word: json.loads(quoted)}))
        return rng.choice((plain, wrapped, word, rng.choice(NUMBERS), rng.choice(TEXTS)))
