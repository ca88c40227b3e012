"""Vocabularies: the ways to say one thing. They match lower-case text in which `_` and `-` are spaces.

Every repeat is bounded, so matching takes linear time. `§` stands where an echo was.
"""

# What ran out.
MEMORY = (
    r"memory|\b[vd]?ram\b|\bmem\b|\bhbm\b|\bheap\b|watermark|(?:compute|metal|gpu|device) buffer|working set"
    r"|footprint|\bwired\b|(?<!llama )\bswap(?:ping)?\b"
    r"|内存|显存|記憶體|內存|顯存|メモリ|메모리|speicher(?!platz)|mémoire|mem[oó]ria|памят|\bозу\b|geheugen|pamię"
    r"|bộ nhớ|\bmemori\b|bellek|belleğ|pamě[tť]|пам'ят|\bminnet?\b|hukommelse|\bmuisti|μνήμη|ذاكرة|حافظه|זיכרון|मेमोरी"
    r"|หน่วยความจำ"
)
# "Max KV size" is no pool: it is what the MLX servers call the window.
KV_POOL = (
    r"(?<!max )\bkv\b|\bkv (?!size)"
    r"|kvcache|(?:cache|gpu|free) (?:blocks|pages|pool)|block pool|token pool|paged (?:attention|cache)"
    r"|\d (?:blocks|pages)|(?:space|room) in (?:the )?cache|token capacity"
)
HARDWARE = (
    r"\bgpus?\b|\b(?:this|the|your) (?:device|machine|mac|host|node|hardware|computer|cluster)\b|accelerator|显卡"
    r"|(?:for|on) (?:th(?:e|is) |your )?system\b(?! (?:prompt|message|role|instruction))"
    r"|(?:pinned|loaded|resident) models"
)
# Not memory by name, but what only a memory guard speaks of.
MEMORY_HINT = (
    r"ceiling|\bguard\b|(?<!assistant )(?<!response )prefill|allocator"
    r"|scratch|enforcer|resident|\bresources\b|\bdevice limit"
    r"|\bgpus?\b|\bmetal\b(?! context)|(?:this|the|your) (?:machine|mac|host)\b"
)
SMALLER_CONTEXT = r"(?:reduce|lower|smaller|shorter) (?:the |your )?context"
WINDOW = (
    r"context ?(?:length|window|size|limit|venster)|max(?:imum)? context|\bn ctx|(?:seq|sequence|model) len"
    r"|position embeddings|model's window|max kv size"
    r"|上下文(?:长度|窗口)|コンテキスト長|컨텍스트 길이|kontext(?:länge|fenster)"
    r"|(?:ventana|longitud|janela) de contexto|(?:fenêtre|longueur) d[eu] contexte|длин. контекста"
)
CONTEXT = (
    r"context(?! (?:deadline|cancel|manager|cach|slot))|\bn ctx|\bctx\b|(?<!sliding )(?<!time )\bwindow\b"
    r"|(?:seq|sequence|model) len"
    r"|position embeddings|上下文|コンテキスト|컨텍스트|문맥|kontext|contesto|контекст|ngữ cảnh|konteks|bağlam"
)
PROMPT = (
    r"prompt|\binputs?\b|\bmessages\b|conversation|history|\bmessage (?:is )?too|输入|輸入|提示|消息|对话|入力"
    r"|プロンプト"
    r"|\btexte?\b|입력|프롬프트|eingabe|entrée|invite|entrada|mensaje|промпт|запрос|ввод|входн|invoer"
)
TOKENS = r"token|令牌|词元|トークン|토큰|jeton|токен"
# Tokens as an amount. One token is a credential, or a piece of syntax.
TOKEN_COUNT = (
    r"tokens\b|\d[ -]?token|token (?:limit|count|length|budget|number|数)|(?:input|prompt|max|total) token"
    r"|[^\x00-\x7f§] ?token|令牌|词元|トークン|토큰|jetons|токен"
)
OUTPUT = (
    r"max ?(?:new |completion |output |gen |generated )?tokens(?! allowed| limit| supported)|\bn predict|num predict"
    r"|maximum tokens you"
    r"|(?:output|completion|generation) (?:tokens?|length|limit|budget)|requested (?:output|completion)"
    r"|tokens to generate|\bnew tokens|(?:response|reply|answer) length|^max length"
    r"|输出|輸出|出力|출력|ausgabe|de sortie|de salida|de saída|выходн"
)
BODY = (
    r"\bbody\b|payload|entity|(?:request|message) size|content length"
    r"|upload|\bfile\b|image|attachment|\bbytes\b|\d ?[km]i?b\b"
    r"|请求体|リクエストボディ|본문|тело запроса"
)
MONEY = (
    r"credits?\b|balance\b|\bfunds\b|billing|payment|spend(?:ing)? (?:limit|cap)|subscription"
    r"|余额|餘額|额度|残高|クレジット|잔액|크레딧|guthaben|solde|crédit|saldo|баланс|средств"
)
PER_TIME = (
    r"(?:tokens?|requests?|calls?|limit|quota)(?: \w{1,12})? ?(?:per|/|a|each) ?(?:sec|min(?!im)|hour|day|week)"
    r"|(?:in|within|over|for) (?:the|this) (?:last|past|current) (?:\d{1,4} ?)?(?:s\b|sec|min|h\b|hour|day)"
    r"|hourly|throughput|token bucket|(?:rolling|\d (?:second|minute|hour)) (?:window|limit)|每小时|每天|每日"
    r"|per (?:minute|second|hour|day)|\b(?:[tr]p[mdsh]|[io]tpm|qp[sm])\b|每分钟|每秒|毎分|1分あたり|분당"
    r"|pro minute|par minute|por minuto|в минуту"
)
ALLOWANCE = (
    r"quota|allowance|usage (?:limit|cap)|(?:daily|weekly|monthly) (?:\w{1,8} )?(?:limit|cap)"
    r"|tokens (?:(?:for )?today|this (?:week|month))|(?:api |(?<![a-z] ))key limit|配额|квот"
)
SIZE = r"\d ?(?:[mgt]i?b|[gm]o|[гм]б|gigabytes)(?![a-z])"
GIGABYTES = r"\d ?(?:gi?b|go|гб)(?![a-z])"
DISK = r"disk|disque|disco|festplatte|storage|space left|download|磁盘|ディスク|디스크|диск"
REPLY = r"stream (?:event|chunk)|response (?:body|size)"
CREDENTIAL = r"(?:access|bearer|auth|security|admin|api|jwt) token\b"
# Things that have a limit of their own, which a shorter conversation would not meet.
OTHER_LIMITS = (
    r"batch|\d (?:images?|tools|items|inputs(?! tokens))|array|budget tokens|thinking"
    r"|(?:must|should) be (?:greater|more) than"
    r"|\bnames?\b|description|(?<!request )(?<!trace )\bids?\b|\burl\b"
    r"|stop (?:seq|word|token)|logit|logprobs|vocab|schema|grammar|recursion"
    r"|(?:audio|video) (?:\w{1,8} )?is|repeat|repetit|queue|in flight|concurren|caching|cached content"
    r"|expired|(?<!after )\b\d{1,6} ?(?:ms|seconds?|minutes?|hours?)\b"
    rf"|{ALLOWANCE}|daily|weekly|monthly|per image|tool definitions|{CREDENTIAL}|cache key"
)
# A parameter's value is refused, not the conversation.
SETTING = (
    r"requested (?:context|n ctx|num ctx)|truncate prompt tokens|^(?:num ctx|n ctx|context \w{4,6}) (?:must|should)"
    r"|must be at least|min tokens|reasoning.max tokens"
)
WAIT = r"(?:retry|try again) (?:in|after) \d|resets? (?:at|in|on)\b"
FOR_NOW = r"(?:again|retry) (?:later|shortly|when)|right now|at the moment|稍后"

# How it ran out.
TOO_LONG = (
    r"too long|too (?:large|big) for (?:th\w{1,2} )?model|过长|太长|超长|過長|長すぎ|너무 [길깁]|zu lang"
    r"|trop long|demasiado larg|muito long|длин|te lang"
)
EXCEEDS = (
    r"exceed|too (?:long|large|big|many|much|high)|(?:longer|larger|greater|bigger|more|higher) than|overflow"
    r"|(?:not|n't|cannot|never|longer) fit|\bover (?:the|its|limit)|\babove\b|beyond|surpass|reached|\bhit\b|\bfull\b"
    r"|but (?:the )?(?:limit|max)"
    r"|(?:must|should) (?:be|have) (?:less|<|at most|no more|smaller)|\d\)? ?>=? ?\(?[\da-z]"
    r"|超|过长|太长|过大|過長|过多|上限|長すぎ|大きすぎ|多すぎ|초과|너무 [길깁크큽많]|überschr|übersteig"
    r"|zu (?:lang|groß|viele)"
    r"|dépass|trop (?:long|grand|volumin)|exced|supera|demasiado|ultrapass|muito (?:long|grande)|troppo"
    r"|превы[шс]|слишком|перевищ|overschr|przekr|překro|vượt|melebihi|aşıl|aşıyor|översk|تجاوز"
)
LACKS = (
    r"insufficient|not enough|n't enough|(?:not|n't) have (?:enough|sufficient)|\bout of\b|exhaust|deplet|too low"
    r"|\bno (?:more|free|available|space|room|remaining)|too (?:small|little)|used (?:up|all)"
    r"|不足|不够|耗尽|用尽|用完|已满|足りま|足りな|枯渇|부족|nicht (?:genug|genügend|ausreichend)|unzureichend|zu wenig"
    r"|reicht nicht|erschöpft|aufgebraucht|insuffisan|pas assez|épuis|satur|insuficien|suficiente|agotad|esgotad"
    r"|\bsin mem|\bsem mem|esaurit|недостаточно|не хватает|нехватк|исчерпан|onvoldoende|brak "
    r"|niet genoeg|za mało|không đủ|\bhết\b|tidak (?:cukup|mencukupi)|yetersiz|nedostat|недостатньо|otillräck|slut på"
    r"|ikke nok|ei riitä|ανεπαρκ|غير كاف|کافی نیست|אין מספיק|अपर्याप्त|ไม่เพียงพอ|ไม่พอ"
)
STRAINED = (
    r"pressure|ceiling|guard|limit|\bcap\b|budget|threshold|watermark|headroom|\blow\b|\bshort|overload|critical"
    r"|alloc|requires?\b|\bneeds?\b"
    r"|(?:available|free|reclaimable|remaining|sufficient) (?:\w{1,10} ){0,2}(?:memory|v?ram)"
    r"|(?:memory|ram) (?:is )?(?:un)?available|enough|memory (?:error|refus|reject)"
    r"|tight|scarce|starv|constrain|reserve|capacity|slot"
    r"|usage|\d ?%|fail\w{0,3} to reserve|\bvoll\b|plus de|pleine|llena|cheia|закончил|перепол|いっぱい|가득"
    r"|溢出|限制|压力|紧张|分配|制限|確保|逼迫|한도|제한|할당|mangel|grenze|benötigt|límite|лимит|выдели|предел"
)
NOT_A_SHORTAGE = (
    r"memory (?:tool|store|id)|(?:unknown|unrecognized) (?:param|field)|illegal|invalid memory|memory access"
    r"|access (?:violation|fault)|corrupt|segmentation|misaligned"
)
ALLOCATION_FAILED = (
    r"\boom\b|oomkill|enomem|bad alloc|outofmemory|\bmalloc\b|alloc(?:ation)? (?:has )?fail|out of resources"
    r"|(?:fail\w{0,3}|unable|cannot|can't|could not|couldn't|attempting|tried)(?: to)? (?:m|re)?alloc"
    r"|(?:insufficient|not enough) (?:system |gpu |device )?resources|maximum allowed buffer|paging file is too small"
    r"|prefill (?:\w{1,10} )?(?:guard|cap\b)|metal cap|wired limit|jetsam|no kv slot|llama decode returned 1\b"
    r"|buffer maximum|max buffer length|mem buffer != null"
)

RATE_LIMITED = (
    r"rate ?limit|\brate exceeded|too many requests|throttl|request limit"
    r"|limit requests|requests? too (?:fast|frequent|quick)"
    r"|限流|频率|频繁|速率|并发数?过|レート制限|リクエストが多すぎ|요청이 너무 많|너무 많은 요청|속도 제한|요청 한도"
    r"|zu viele anfragen|ratenlimit|ratenbegrenz|trop de requêtes|limite de (?:débit|taxa|requ)"
    r"|demasiadas (?:solicitudes|peticiones)|límite de (?:velocidad|tasa|solicitudes)|muitas (?:solicitaç|requisiç)"
    r"|много запросов|лимит запросов"
)
UNPAID = (
    r"insufficient (?:user )?quota|payment required|arrear|overdue|good standing|billing (?:hard|not|error)|past due"
    r"|(?:more|purchase|add|any) credits|only afford|extra usage|欠费|欠費|充值|资源包|套餐已到期"
    r"|(?:needs?|requires?) an? (?:\w{1,12} )?(?:subscription(?! key)|paid plan)"
)
BAD_KEY = (
    r"unauthori[sz]ed|unauthenticated|authenticat|(?<!extra )forbidden|permission (?:denied|error)|access denied"
    r"|not authorized"
    r"|token (?:has |is )?expired"
    r"|认证失败|鉴权|身份验证|未授权|認証|인증|authentifi|nicht autorisiert|non autorisé|no autorizado|não autorizado"
    r"|autentica|авториз|аутентиф"
)
KEY = (
    rf"api ?key|{CREDENTIAL}|credential|authorization|subscription key"
    r"|密钥|令牌|api ?キー|api ?키|api schlüssel|clé (?:d')?api|clave (?:de )?api|chave (?:de |da )?api|ключ"
)
WRONG = (
    r"invalid|incorrect|not valid|wrong|missing|required|expired"
    r"|revoked|malformed|disabled|\bbad\b|\bno\b|provide|leaked"
    r"|无效|错误|过期|不正确|無効|유효하지|잘못|ungültig|inválid|no válid|неверн|недействит"
)
POLICY = (
    r"content (?:\w{1,12} )?(?:policy|filter|moderation)|moderation|safety (?:system|filter|polic|setting|reason)"
    r"|usage polic|responsible ai|(?:inappropriate|prohibited|unsafe|sensitive|harmful) (?:content|words?|topic)"
    r"|data inspection|(?:image|text|input|output|content|prompt) is (?:sensitive|unsafe|inappropriate)"
    r"|content exists risk|was flagged|guardrail interven|敏感|违规|不安全|ポリシー|콘텐츠 정책|inhaltsrichtlinie"
    r"|politique de contenu|política de conte|политик"
)

MODEL = r"model|deployment|模型|モデル|모델|modèle|модел"
ABSENT = (
    r"not (?:be )?found|(?:not|n't) exist|no such|(?:unknown|invalid|unsupported) model|not a valid model|not loaded"
    r"|no models? (?:are |is )?(?:loaded|found|named)"
    r"|(?:not|n't|unable to|failed to) (?:find|locate|resolve) (?:\w{1,10} ){0,2}model"
    r"|decommission|been (?:deprecated|retired|removed)|no longer (?:available|supported)|no instance found"
    r"|model (?:identifier|id|name) is invalid|model (?:§ )?is not (?:available|served)"
    r"|不存在|未找到|找不到|見つかりま|存在しま|찾을 수 없|존재하지|nicht gefunden|existiert nicht|introuvable|n'existe"
    r"|no encontrado|no se encontr|no existe|não encontrado|não existe|не найден|не существует"
)
LOADING = (
    r"^loading\b|loading (?:the )?model|(?:is|still|currently) loading|being loaded|model loading$|warming up|not ready"
    r"|starting up|is starting|initializing|not (?:yet )?initialized|加载中|正在加载|読み込み中|ロード中|로드 중"
    r"|로딩 중"
    r"|wird (?:noch )?geladen|en cours de chargement|cargando|carregando|загружается"
)
BUSY = (
    r"overload|\bbusy\b|(?:at|over|no|insufficient) capacity|capacity (?:exceeded|reached)|high (?:demand|traffic|load)"
    r"|\bno (?:\w{1,10} )?(?:slots?|workers?)\b|shutting down|draining|temporarily unavailable"
    r"|being (?:unloaded|evicted|swapped|replaced|reloaded|restarted)"
    r"|(?:serving|processing|handling) (?:an active|another|other) request"
    r"|occupied|saturated|already (?:in progress|processing|generating|running)|(?:slots|workers) are (?:in use|taken)"
    r"|stayed full|in flight|model limit|too many (?:concurrent|pending|queued|active)|heavy load"
    r"|繁忙|过载|饱和|拥挤|访问量过大|混雑|過負荷|ビジー|과부하|혼잡|überlastet|ausgelastet|surcharg|occupé|sobrecarg"
    r"|sobrecarreg|ocupado|перегружен|занят"
)
QUEUE = r"queue|pending requests|concurren|队列|キュー|대기열|warteschlange|file d'attente|очеред"
TIMED_OUT = (
    r"timed? ?out|deadline exceeded|time (?:limit|budget)|took too long|超时|逾時"
    r"|タイムアウト|시간 ?초과|시간이 초과|zeitüberschreitung|délai d"
    r"|tiempo de espera"
    r"|tempo limite|тайм ?аут|время ожидания"
)
DISCONNECTED = (
    r"connection (?:was )?(?:refused|reset|closed|aborted|error|lost)|econn|broken pipe|no route to host"
    r"|(?:cannot|could not|failed to|unable to) connect|server disconnected|socket hang up"
    r"|connect(?:ion)? (?:attempts? )?(?:fail|error)|reset before headers|no healthy upstream"
)
CRASHED = (
    r"crash|\bterminated|unexpectedly (?:stopped|exited)|exit (?:code|status)|exited|segmentation|panic|compute error"
    r"|not recoverable|(?:fail\w{0,3}|unable) to load(?! (?:image|audio))|load fail|error loading|state is failed"
    r"|(?:cuda|hip|rocm) error|device lost|engine (?:is )?dead|model produced|unrecoverable"
    r"|shutdown requested|(?:was|been) shut down"
)

UNSUPPORTED = (
    r"(?:not|n't) (?:\w{1,10} )?support|unsupported|not implemented|incompatible|only support"
    r"|supports? (?:only|at most)"
    r"|no endpoints found that|is not an? (?:\w{1,12} ){0,3}(?:/ chat )?model|requires (?:--|xgrammar)|not enabled"
    r"|不支持|不支援|サポートされて|対応していま|지원하지|지원되지|nicht unterstützt|pris en charge"
    r"|no (?:es compatible|admite)"
    r"|não (?:é )?suporta|не поддерж"
)
MODALITY = r"vision|image|audio|video|multimodal|mmproj|embedding|rerank|tool (?:use|call)|function call"
LEFT_OUT = (
    r"not (?:loaded|available|configured|allowed)|disabled|text only|no (?:vision|image|audio)"
    r"|cannot (?:process|accept)"
)
UNPARSED = (
    r"json\.exception|(?:parse|parsing|decode|syntax) error|(?:invalid|malformed|valid) json|invalid schema"
    r"|failed to (?:parse|deserialize) (?:the )?(?:messages|tool|grammar|json|request)|^body -> |field required"
)
TEMPLATE = r"jinja|(?:chat|this) template|template error|prompt template|grammar"
ROLE_ORDER = (
    r"alternat(?:e|ing)\b.{0,40}(?:user|role|assistant)|(?:roles?|messages|turns).{0,30}alternat(?:e|ing)\b"
    r"|system (?:message|role|prompt|instruction)s?.{0,40}(?:first|beginning|start|not supported|only)"
    r"|(?:only|multiple|one) system message|(?:unknown|unexpected|invalid|unsupported) (?:message )?role"
    r"|(?:developer|tool) (?:role|instruction).{0,20}not|role.{0,40}(?:developer|not supported)"
    r"|only.{0,40}roles are|assistant messages at the end|(?:consecutive|successive).{0,24}(?:messages|turns)"
    r"|(?:first|last) (?:message|role|turn).{0,24}(?:user|must)|(?:start|begin|end) with an? user"
    r"|no user (?:query|message)"
    r"|(?:role tool|tool (?:role|message|result|response)|function response).{0,80}"
    r"(?:preced|previous|follow|corresponding|without|after|matching)|tool calls must be followed|without tool result"
)
