"""French, Spanish, Portuguese and Italian."""

FRENCH = {
    "memory": ["mémoire"],
    "pressure": ["nécessit", "plus de"],
    "window": ["fenêtre d[eu] contexte", "longueur d[eu] contexte"],
    "context": [r"contexte\b", "fenêtre"],
    "prompt": [r"\btexte\b"],
    "length": ["longueur"],
    "output": ["de sortie"],
    "limit": ["plafond", r"limite\b"],
    "too_long": ["trop long"],
    "exceeds": ["dépass", r"\btrop\b"],
    "lacks": ["suffisa"],
    "field": ["valeur"],
    "policy": ["modération"],
    "model": ["modèle"],
    "timed_out": ["délai"],
    "shorten": ["réduisez"],
}

SPANISH = {
    "memory": ["memoria"],
    "window": ["longitud del? contexto"],
    "context": ["contexto"],
    "prompt": ["entrada"],
    "tokens": ["de tokens"],
    "length": [r"longitud\b"],
    "limit": ["máxim", r"\btope\b"],
    "exceeds": ["exced", r"\bsupera"],
    "lacks": ["suficien", "no queda", r"\bsin mem"],
    "field": ["parámetro"],
    "wrong": [r"\bdebe"],
    "model": ["modelo"],
    "shorten": ["reduzca"],
}

PORTUGUESE = {
    "memory": ["memória"],
    "window": ["tamanho d[eo] contexto"],
    "context": ["contexto"],
    "prompt": ["entrada"],
    "tokens": ["de tokens"],
    "limit": [r"\bteto\b", "máxim"],
    "exceeds": ["estour"],
    "lacks": ["suficien"],
    "model": ["modelo"],
    "unsupported": ["não aceita"],
    "shorten": ["reduza"],
}

ITALIAN = {
    "memory": ["memoria"],
    "allocate": ["allocare"],
    "prompt": ["conversazione"],
    "limit": ["massim"],
    "too_long": ["più lung"],
    "key": ["chiave (?:dell')?api"],
    "wrong": ["scadut"],
    "model": ["modello"],
    "failed": ["impossibile"],
}
