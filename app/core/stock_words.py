"""Whether a text has only the words that any error has. Then it tells nothing of a conversation that also holds it."""

import re
from http import HTTPStatus

_LISTED = """
a aborted allocate allocation an and are at available backend be been broken buffer busy by call can cannot cache
closed code compute connect connection context could crashed cuda decode device down during engine error errors
exceeded exceeds exception exited failed failure for from gb gib gpu has http in inference insufficient is kv last
later length limit load loaded loading maximum mb memory metal mib model most no not occurred of on out overloaded
peer pipe please process prompt rate reached recent reduce refused reset resource retry runner runtime runtimeerror
size status stopped terminated the timed to token tokens traceback try again unable unexpected unexpectedly unknown
upstream valueerror was while with
"""
WORDS = frozenset(_LISTED.split()).union(*(re.findall("[a-z]+", status.phrase.lower()) for status in HTTPStatus))
FEWEST = 2
SMALL_NUMBER = 3  # digits, as in a status


def is_stock(text: str) -> bool:
    words = [
        word for word in re.findall(r"[^\W_]+", text.lower()) if not (word.isdigit() and len(word) <= SMALL_NUMBER)
    ]
    return len(words) >= FEWEST and WORDS.issuperset(words) and len(re.findall(r"\d", text)) <= 2 * SMALL_NUMBER
