"""The vocabularies in languages other than English. A word is here only if an error under test shows it.

The words are stems. One that an error uses only when negated ("supported", "enough") stands without its negation,
which spares the rules each language's word order. None may match an English word of another meaning.
"""

CHINESE = {
    "memory": ["内存", "显存", "記憶體"],
    "pressure": ["占用"],
    "window": ["上下文长度"],
    "context": ["上下文"],
    "prompt": ["输入", "消息", "对话"],
    "length": ["长度"],
    "limit": ["最大", "最多", "上限", "限制"],
    "too_long": ["过长", "超长"],
    "exceeds": ["超", "[过太過][大多]", "上限", "[高大]于"],
    "lacks": ["不足"],
    "money": ["余额"],
    "unpaid": ["充值", "资源包"],
    "rate_limited": ["频繁"],
    "later": ["稍后"],
    "field": ["参数"],
    "wrong": ["错误", "非法"],
    "policy": ["敏感", "不安全"],
    "model": ["模型"],
    "absent": ["不存在"],
    "loading": ["正在加载"],
    "busy": ["繁忙", "饱和"],
    "shorten": ["缩短", "减少"],
}
JAPANESE = {
    "memory": ["メモリ"],
    "window": ["コンテキスト長"],
    "context": ["コンテキスト"],
    "prompt": ["入力", "プロンプト"],
    "tokens": ["トークン"],
    "limit": ["最大", "上限"],
    "exceeds": ["超"],
    "lacks": ["足り[まな]"],
    "model": ["モデル"],
    "unsupported": ["対応してい"],
    "failed": ["できま"],
    "shorten": ["短くして", "減らして"],
}
KOREAN = {
    "memory": ["메모리"],
    "pressure": ["보호"],
    "window": ["컨텍스트 길이"],
    "context": ["컨텍스트"],
    "prompt": ["입력", "프롬프트", "대화"],
    "tokens": ["토큰"],
    "length": ["길이"],
    "limit": ["최대"],
    "too_long": ["너무 [길깁]"],
    "exceeds": ["초과", "넘[었습는어]"],
    "lacks": ["부족", "모자[라랍]"],
    "later": ["잠시 후"],
    "model": ["모델"],
    "busy": ["혼잡"],
    "shorten": ["줄이[세십]"],
}
VIETNAMESE = {
    "memory": ["bộ nhớ"],
    "context": ["ngữ cảnh"],
    "length": ["độ dài"],
    "exceeds": ["vượt"],
    "lacks": ["không đủ"],
}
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
