"""Russian, Polish and Turkish."""

RUSSIAN = {
    "memory": ["памят"],
    "pressure": ["нужно"],
    "window": [r"длин\w{0,2} контекста"],
    "context": ["контекст", r"\bокн[оае]"],
    "prompt": ["запрос", "диалог"],
    "length": ["длин"],
    "limit": ["максим"],
    "exceeds": ["превы[шс]", "не помещ"],
    "lacks": ["достаточн", "закончил"],
    "money": ["средств"],
    "field": [r"\bпол[ея]\b", "значени"],
    "wrong": ["недопустим"],
    "model": ["модел"],
    "shorten": ["сократите", "уменьшите"],
}

POLISH = {
    "memory": ["pamię"],
    "window": [r"okn\w{0,3} kontekst"],
    "context": ["kontek[sś]", r"\bokn[oai]"],
    "prompt": ["wiadomoś"],
    "tokens": ["tokenów"],
    "lacks": ["brak"],
    "absent": ["znalezion"],
}

TURKISH = {
    "memory": ["belle[kğ]"],
    "window": ["bağlam pencere", "bağlam uzunlu"],
    "context": ["bağlam", "pencere"],
    "prompt": [r"\bistem\b"],
    "length": ["uzunlu"],
    "limit": ["sınır"],
    "exceeds": [r"\başt[ıi]", "sığm"],
    "later": ["daha sonra"],
    "busy": ["yoğun"],
    "shorten": ["azaltın"],
}
