"""German and Dutch."""

GERMAN = {
    "memory": ["speicher(?!platz|n|t)"],
    "window": ["kontextlänge"],
    "context": ["kontext"],
    "prompt": ["eingabe"],
    "length": ["länge"],
    "limit": ["grenze", "höchst", "erlaubt"],
    "exceeds": ["überschr", "zu viel"],
    "lacks": ["genügend", r"\breicht\b", r"\bvoll\b"],
    "rate_limited": ["zu viele anfragen"],
    "key": ["api schlüssel"],
    "field": [r"\bfeld"],
    "wrong": ["ungültig", r"\bdarf\b"],
    "model": ["modell"],
    "crashed": ["abgestürzt"],
    "shorten": ["verringer[ne]", "kürzen"],
}

DUTCH = {
    "memory": ["geheugen"],
    "window": ["contextvenster"],
    "context": ["venster"],
    "prompt": ["invoer"],
    "too_long": ["te lang"],
    "lacks": [r"\bis op\b"],
    "money": ["tegoed"],
    "unsupported": ["ondersteun"],
}
