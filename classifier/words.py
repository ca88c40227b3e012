"""Vocabularies: the ways to say one thing. They match lower-case text in which `_` and `-` are spaces.

Every repeat is bounded, so matching takes linear time. `§` stands where an echo was.
"""

from classifier.languages import translated


def _with(english: str, *concepts: str) -> str:
    return "|".join([english, *map(translated, concepts)])


# What ran out.
MEMORY = _with(
    r"memory|\b[vd]?ram\b|\bmem\b|\bhbm\b|\bheap\b|watermark|(?:compute|metal|gpu|device) buffer|working set"
    r"|footprint|\bwired\b|(?<!llama )\bswap(?:ping)?\b",
    "memory",
)
# "Max KV size" is no pool: it is what the MLX servers call the window.
KV_POOL = (
    r"(?<!max )\bkv\b|\bkv (?!size)"
    r"|kvcache|(?:cache|gpu|free) (?:blocks|pages|pool)|block pool|token pool|paged (?:attention|cache)"
    r"|\d (?:blocks|pages)|(?:space|room) in (?:the )?cache|token capacity"
)
HARDWARE = (
    r"\bgpus?\b|\b(?:this|the|your) (?:device|machine|mac|host|node|hardware|computer|cluster)s?\b|accelerator|显卡"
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
WINDOW = _with(
    r"context ?(?:length|window|size|limit)|max(?:imum)? context|\bn ctx|(?:seq|sequence|model) len"
    r"|position embeddings|model's window|max kv size",
    "window",
)
CONTEXT = _with(
    r"context(?! (?:deadline|cancel|manager|cach|slot))|\bn ctx|\bctx\b|(?<!sliding )(?<!time )\bwindow\b"
    r"|(?:seq|sequence|model) len|position embeddings",
    "context",
)
PROMPT = _with(
    r"prompt|\binputs?\b|\bmessages\b|conversation|history|\bmessage (?:is )?too|\btext\b|\bchat (?:is|has)\b", "prompt"
)
TOKENS = _with(r"token", "tokens")
# Tokens as an amount. One token is a credential, or a piece of syntax.
TOKEN_COUNT = _with(
    r"tokens\b|\d[ -]?token|token (?:limit|count|length|budget|number)|(?:input|prompt|max|total) token"
    r"|[^\x00-\x7f§] ?token",
    "tokens",
)
OUTPUT = _with(
    r"max ?(?:new |completion |output |gen |generated )?tokens(?! allowed| limit| supported)|\bn predict|num predict"
    r"|maximum tokens you|(?:output|completion|generation) (?:tokens?|length|limit|budget)"
    r"|requested (?:output|completion)|tokens to generate|\bnew tokens|(?:response|reply|answer) length|^max length",
    "output",
)
BODY = (
    r"\bbody\b|payload|entity|(?:request|message) size|content length|upload|\bfile\b|image|attachment|\bbytes\b"
    r"|\d ?[km]i?b\b"
)
MONEY = _with(r"credits?\b|balance\b|\bfunds\b|billing|payment|spend(?:ing)? (?:limit|cap)|subscription", "money")
PER_TIME = (
    r"(?:tokens?|requests?|calls?|limit|quota)(?: \w{1,12})? ?(?:per|/|a|each) ?(?:sec|min(?!im)|hour|day|week)"
    r"|(?:in|within|over|for) (?:the|this) (?:last|past|current) (?:\d{1,4} ?)?(?:s\b|sec|min|h\b|hour|day)|hourly"
    r"|throughput|token bucket|(?:rolling|\d (?:second|minute|hour)) (?:window|limit)|per (?:minute|second|hour|day)"
    r"|\b(?:[tr]p[mdsh]|[io]tpm|qp[sm])\b|tokens?/[smh]\b"
)
ALLOWANCE = (
    r"quota|allowance|usage (?:limit|cap)|(?:daily|weekly|monthly) (?:\w{1,8} )?(?:limit|cap)"
    r"|tokens (?:(?:for )?today|this (?:week|month))|(?:api |(?<![a-z] ))key limit"
)
SIZE = r"\d ?(?:[mgt]i?b|[gm]o|[гм]б|gigabytes)(?![a-z])|\d\.\d{1,2}g\b"
GIGABYTES = r"\d ?(?:gi?b|go|гб)(?![a-z])|\d\.\d{1,2}g\b"
DISK = r"disk|storage|space left|download"
REPLY = r"stream (?:event|chunk)|response (?:body|size)"
CREDENTIAL = r"(?:access|bearer|auth|security|admin|api|jwt) token\b"
# Things that have a limit of their own, which a shorter conversation would not meet.
OTHER_LIMITS = (
    r"batch|\d (?:images?|tools|items|inputs(?! tokens))|array|budget tokens|thinking"
    r"|(?:must|should) be (?:greater|more) than"
    r"|\bnames?\b|description|(?<!request )(?<!trace )(?<!input )\bids?\b|\burl\b"
    r"|stop (?:seq|word|token)|logit|logprobs|vocab|schema|grammar|recursion"
    r"|(?:audio|video) (?:\w{1,8} )?is|repeat|repetit|queue|in flight|concurren|caching|cached content"
    r"|too many (?:\w{1,12} )?requests|expired|(?<!after )\b\d{1,6} ?(?:ms|seconds?|minutes?|hours?)\b"
    rf"|{ALLOWANCE}|daily|weekly|monthly|per image|tool definitions|{CREDENTIAL}|cache key"
)
# A parameter's value is refused, not the conversation.
SETTING = (
    r"requested (?:context|n ctx|num ctx)|truncate prompt tokens|^(?:num ctx|n ctx|context \w{4,6}) (?:must|should)"
    r"|must be at least|min tokens|reasoning.max tokens"
)
WAIT = r"(?:retry|try again) (?:in|after) \d|resets? (?:at|in|on)\b"
FOR_NOW = _with(
    r"(?:again|retry) (?:later|shortly|when)|right now|at the moment"
    r"|(?:again|retry|back) (?:soon|in a (?:moment|bit|while|few))",
    "later",
)
LENGTH = _with(r"length|input size", "length")
LIMIT = _with(r"\bmax|limit|allow|at most|\bholds\b|window", "limit", "window")
FEWER_MESSAGES = (
    r"reduce the length of the messages"
    r"|(?:remove|delete|drop) (?:some |the )?(?:earlier|older|old|previous) (?:messages|turns)"
)

# How it ran out.
TOO_LONG = _with(r"too long|too (?:large|big) for (?:th\w{1,2} )?model", "too_long")
EXCEEDS = _with(
    r"exceed|too (?:long|large|big|many|much|high)|(?:longer|larger|greater|bigger|more|higher) than|overflow"
    r"|(?:not|n't|cannot|never|longer) fit|\bover (?:the|its|limit)|\babove\b|beyond|surpass|reached|\bhit\b"
    r"|\bfull\b|but (?:the )?(?:limit|max)|(?:must|should) (?:be|have) (?:less|<|at most|no more|smaller)"
    r"|\d\)? ?>=? ?\(?[\da-z]|outgr[eo]w|\bpast (?:the|its)|overr[au]n",
    "exceeds",
    "too_long",
)
LACKS = _with(
    r"insufficient|not enough|n't enough|(?:not|n't) have (?:enough|sufficient)|\bout of\b|exhaust|deplet|too low"
    r"|\bno (?:more|free|available|space|room|remaining)|too (?:small|little)|used (?:up|all)|\bno \w{1,10} left"
    r"|\bshort (?:of|by)",
    "lacks",
)
SHORT = f"{EXCEEDS}|{LACKS}"
STRAINED = _with(
    r"pressure|ceiling|guard|limit|\bcap\b|budget|threshold|watermark|headroom|\blow\b|\bshort|overload|critical"
    r"|alloc|requires?\b|\bneeds?\b"
    r"|(?:available|free|reclaimable|remaining|sufficient) (?:\w{1,10} ){0,2}(?:memory|v?ram)"
    r"|(?:memory|ram) (?:is )?(?:un)?available|enough|memory (?:error|refus|reject)|tight|scarce|starv|constrain"
    r"|reserve|capacity|slot|usage|\d ?%|fail\w{0,3} to reserve|\bvoll\b|plus de|pleine|llena|cheia",
    "pressure",
    "limit",
    "allocate",
)
NOT_A_SHORTAGE = (
    r"memory (?:tool|store|id)|"
    r"(?:unknown|unrecogni[sz]ed|unexpected) (?:\w{1,10} )?(?:param|field|argument|option|key)"
    r"|illegal|invalid memory|memory access"
    r"|access (?:violation|fault)|corrupt|segmentation|misaligned|\becc\b|parity|in memory (?:store|cache|d)"
)
ALLOCATE = _with(r"\balloc", "allocate")
FAILED = _with(r"fail|unable|cannot|can't|could not|couldn't", "failed")
ALLOCATION_FAILED = (
    r"\boom\b|oomkill|enomem|bad alloc|outofmemory|\bmalloc\b|alloc(?:ation)? (?:has )?fail|out of resources"
    r"|(?:fail\w{0,3}|unable|cannot|can't|could not|couldn't|attempting|tried)(?: to)? (?:m|re)?alloc"
    r"|(?:insufficient|not enough) (?:system |gpu |device )?resources|maximum allowed buffer|paging file is too small"
    r"|prefill (?:\w{1,10} )?(?:guard|cap\b)|metal cap|wired limit|jetsam|no kv slot|llama decode returned 1\b"
    r"|buffer maximum|max buffer length|mem buffer != null"
)

RATE_LIMITED = _with(
    r"rate ?limit|\brate exceeded|too many requests|throttl|request limit|limit requests"
    r"|requests? too (?:fast|frequent|quick)",
    "rate_limited",
)
UNPAID = _with(
    r"insufficient (?:user )?quota|payment required|arrear|overdue|good standing|billing (?:hard|not|error)|past due"
    r"|(?:more|purchase|add|any) credits|only afford|extra usage"
    r"|(?:needs?|requires?) an? (?:\w{1,12} )?(?:subscription(?! key)|paid plan)",
    "unpaid",
)
BAD_KEY = (
    r"unauthori[sz]ed|unauthenticated|authenticat|(?<!extra )forbidden|permission (?:denied|error)|access denied"
    r"|not authorized|token (?:has |is )?expired|not (?:\w{1,10} )?(?:signed|logged) in"
    r"|(?:sign|log) ?in (?:is )?required"
)
KEY = _with(rf"api ?key|{CREDENTIAL}|credential|authorization|subscription key", "key")
WRONG = _with(
    r"invalid|incorrect|not valid|wrong|missing|required|expired|revoked|malformed|disabled|\bbad\b|\bno\b|provide"
    r"|leaked",
    "wrong",
)
POLICY = _with(
    r"content (?:\w{1,12} )?(?:policy|filter|moderation)|moderation|safety (?:system|filter|polic|setting|reason)"
    r"|usage polic|responsible ai|(?:inappropriate|prohibited|unsafe|sensitive|harmful) (?:content|words?|topic)"
    r"|data inspection|(?:image|text|input|output|content|prompt) is (?:sensitive|unsafe|inappropriate)"
    r"|content exists risk|was flagged|guardrail interven",
    "policy",
)

MODEL = _with(r"model|deployment", "model")
ABSENT = _with(
    r"not (?:be )?found|(?:not|n't) exist|no such|(?:unknown|invalid|unsupported|unrecogni[sz]ed) model"
    r"|not a valid model|not loaded"
    r"|no models? (?:are |is )?(?:loaded|found|named)"
    r"|(?:not|n't|unable to|failed to) (?:find|locate|resolve) (?:\w{1,10} ){0,2}model|decommission"
    r"|been (?:deprecated|retired|removed)|no longer (?:available|supported)|no instance found"
    r"|model (?:identifier|id|name) is invalid|model (?:§ )?is not (?:available|served)"
    r"|\bno (?:model|alias|preset|deployment)s?\b.{0,30}(?:called|named|match)"
    r"|not (?:among|one of|in) the (?:\w{1,10} )?models|not (?:registered|installed|hosted|pulled)",
    "absent",
)
LOADING = _with(
    r"^loading\b|loading (?:the )?model|(?:is|still|currently) loading|being loaded|model loading$|warming up"
    r"|not ready|starting up|is starting|initializing|not (?:yet )?initialized"
    r"|still being (?:read|prepared|started|downloaded|initiali)|(?:is|are) (?:downloading|booting|waking)",
    "loading",
)
BUSY = _with(
    r"overload|\bbusy\b|(?:at|over|no|insufficient) capacity|capacity (?:exceeded|reached)"
    r"|high (?:demand|traffic|load)|\bno (?:\w{1,10} )?(?:slots?|workers?)\b|shutting down|draining"
    r"|temporarily unavailable|being (?:unloaded|evicted|swapped|replaced|reloaded|restarted)|occupied|saturated"
    r"|already (?:in progress|processing|generating|running)|(?:slots|workers) are (?:in use|taken)|stayed full"
    r"|in flight|model limit|too many (?:concurrent|pending|queued|active)|heavy load"
    r"|(?:another|other|an active) (?:request|generation|client|job)"
    r"|\ball (?:\w{1,10} ){0,2}(?:slots|workers|runners)|back ?pressure|max num seqs|wait(?:ing)? list",
    "busy",
)
QUEUE = r"queue|pending requests|concurren"
TIMED_OUT = _with(r"timed? ?out|deadline exceeded|time (?:limit|budget)|took too long", "timed_out")
DISCONNECTED = (
    r"connection (?:was )?(?:refused|reset|closed|aborted|error|lost)|econn|broken pipe|no route to host"
    r"|(?:cannot|could not|failed to|unable to) connect|server disconnected|socket hang up"
    r"|connect(?:ion)? (?:attempts? )?(?:fail|error)|reset before headers|no healthy upstream"
)
LOAD_ERROR = r"(?:error|exception) (?:(?:occurred|when|while|in|on) ){0,2}loading"
CRASHED = _with(
    r"crash|\bterminated|unexpectedly (?:stopped|exited)|exit (?:code|status)|exited|segmentation|panic"
    rf"|compute error|not recoverable|(?:fail\w{{0,3}}|unable) to load(?! (?:image|audio))|load fail|{LOAD_ERROR}"
    r"|state is failed|(?:cuda|hip|rocm) error|device lost|engine (?:is )?dead|model produced|unrecoverable"
    r"|shutdown requested|(?:was|been) shut down",
    "crashed",
)

# The engine has stopped working, though its server still answers.
STOPPED = (
    r"\b(?:thread|worker|runner|engine|core|process|subprocess|scheduler|backend|loop|model|instance|generator)s? "
    r"(?:(?:§|name=\S{0,200}|\d{1,7}|is|are"
    r"|was|were|has|have|had|been|got|already|unexpectedly|seems|appears|to|be) ){0,4}"
    r"(?:died|dead|killed|stopped|hung|stuck|stalled|wedged|frozen?|errored|unresponsive|unhealthy|unloaded|ejected"
    r"|(?:not|no longer) (?:running|responding|alive)|in an? (?:bad|broken|error|failed|invalid) state)\b|deadlock"
)
NOT_A_NUMBER = r"\bnans?\b|probability tensor|out of range float|non ?finite|unsupported value: [+-]?inf\b"
# What only the code that runs a model speaks of.
ENGINE_CODE = (
    r"\b(?:cuda|cublas|cudnn|nccl|rocm|vulkan|sycl|ggml|triton)|\bvk::|\[metal|command buffer|stream\(gpu"
    r"|(?:shapes?|tensors?)\b.{0,80}(?:broadcast|mismatch|must match|multiplied)"
    r"|cannot (?:reshape|broadcast)|llama decode"
    r"|\bassert(?:ion)? ?(?:error|fail)|runtime error|nil pointer|channel (?:error|closed)|safetensors"
    r"|(?:prediction|generation|inference) (?:error|failed|aborted)|failed to (?:predict|decode batch|sample)"
    r"|(?:error|failed|exception).{0,30}(?:during|while|in) (?:\w{1,10} ){0,2}(?:generat|inference|predict|sampl)"
    r"\w{0,6}\b(?! (?:config|param|content request))"
    r"|while running the model|repeat limit|(?:execution|graph|::\w{1,20}\(\)) failed|tokens to \d{1,7} placeholders"
    r"|(?:generation|inference|prediction|completion) \S{1,40} aborted|no connected (?:db|database)"
    r"|(?:db|database) (?:is )?(?:not connected|locked|unavailable)"
)
# How programs' runtimes word a fault, by language. Names and quotes have become §.
EXCEPTION = "|".join(
    (
        # Any: the name of an error's class, or a stack.
        r"\b(?:attribute|index|key|name|import|unbound local|zero division|recursion|reference|range|os|lookup|overflow"
        r"|module not found|file not found|unicode (?:de|en)code|floating point|assertion|borrow(?: mut)?"
        r"|poison) error\b"
        r"|(?:null (?:pointer|reference)|illegal state|out of bounds|class cast|invalid (?:operation|cast)|unhandled"
        r"|uncaught|unexpected|internal|object disposed|concurrent modification) (?:exception|rejection)"
        r"|traceback|stack ?trace|backtrace|stack overflow|out of bounds"
        r"|index (?:\S{1,10} )?(?:is |was )?out(?: of|side)"
        r"|divi(?:sion|de)(?: or modulo)? by zero|\berrno\b|broken pipe|bad file descriptor|too many open files",
        # Python
        r"object (?:has no |is not |does not support |doesn't support |cannot be interpreted|can't be used|of type )"
        r"|has no attribute|^name \S{1,40} is not defined|no module named|cannot import name|unsupported operand"
        r"|(?:referenced before assignment|cannot access (?:local|free) variable)|not supported between instances"
        r"|unexpected keyword|(?:positional|keyword only) argument|multiple values for|values to unpack"
        r"|cannot unpack|unhashable type"
        r"|indices must be|can only concatenate|can't multiply sequence|bad operand|(?:from|arg is an) (?:an )?empty"
        r"|changed size during|recursion depth|codec can't (?:de|en)code|event loop is"
        r"|(?:generator|coroutine) (?:raised"
        r"|already|is already)|cannot (?:pickle|schedule new)|must be .{1,60}, not (?:none type|§)|is not in list"
        r"|expected .{1,40}, got (?:none type|§)$|not json serializable|parameters not in model"
        r"|i/o operation on closed",
        # JavaScript
        r"cannot (?:read|set|destructure) propert|is not (?:a function|a constructor|iterable)|undefined is not"
        r"|^\S{1,40} is not defined$|call stack size|before initialization|invalid (?:array|string|typed array) length"
        r"|controller is already closed|\be(?:pipe|mfile|badf)\b",
        # Go
        r"goroutine|invalid memory address|slice bounds|interface conversion|nil map|concurrent map|closed channel",
        # Rust
        r"already (?:mutably )?borrowed|unwrap\(\)|on an? (?:§|none|err) value|(?:lock|mutex) (?:is |was )?poisoned"
        r"|poisoned lock|attempt to \w{1,10} with overflow|char boundary|unreachable code|(?:send|recv|join) error",
        # C and C++
        r"std::|\b(?:vector|map|string|array)::|\bm range check|bad (?:cast|function call|optional|variant|any cast)"
        r"|terminate called|core dumped|\bsig(?:segv|abrt|bus|ill|fpe)\b|double free|regex error|access violation"
        r"|invalid (?:map<|unordered map<|string position|vector subscript)|^sto[ilfd]$",
        # Java, C# and Swift
        r"\bjava\.(?:lang|util|io)|object reference not set|unexpectedly found nil|fatal error|error domain=",
    )
)

# The model's output, and the parsers that read it.
OUTPUT_CODE = (
    r"tool use failed|json validate failed|output pars|failed generation|malformed function call|harmony"
    r"|(?:invalid|incomplete) tool call$|tool generation|(?:invalid|malformed) (?:model )?output"
)
GENERATED = (
    r"\b(?:model|llm)(?:'s)? (?:output|response|reply|answer|produced|generated|emitted|returned|wrote)"
    r"(?! format| token)"
    r"|\bgenerated (?:an? )?(?:\w{1,10} )?(?:text|json|output|content|tool|function|response|arguments)"
    r"|(?:generated|produced|returned) by the model|from (?:the )?model\b"
    r"|pars(?:e|ing) (?:the )?(?:\w{1,10} )?(?:output|completion|generation|reasoning)\b"
    r"(?! (?:schema|format|config|request|effort|param|token))"
    r"|structured output (?:pars|validat)|(?:output|reasoning) pars(?:ing|er) (?:error|fail)"
)
UNREADABLE = (
    r"pars(?:e|ing)|decod|extract|invalid|malformed|not valid|(?:not|n't) (?:match|conform|follow)|unexpected"
    r"|incomplete|unterminated|validation fail"
)
CALL_UNREAD = (
    r"(?:error|fail\w{0,3}|unable|cannot|could not|couldn't) (?:to |in |while )?"
    r"(?:pars(?:e|ing)|extract(?:ing)?|generat(?:e|ing)) (?:an? |the )?(?:[\w.]{1,10} ){0,2}(?:tool|function) ?call"
    r"|(?:tool|function)(?: call)? (?:pars(?:er|ing|e)|extraction) (?:error|fail)|tool call validation failed"
    r"|failed to (?:call a function|(?:generate|validate) json(?! schema))"
    r"|unrecoverable tool call|model (?:called|did not call) (?:a|any) tool|attempted to call tool"
)
# No request is written in these formats, or read a token at a time.
OUTPUT_SYNTAX = (
    r"expected element (?:type|<)|element <\S{1,40} closed by|xml (?:syntax|pars)"
    r"|(?:invalid|malformed|parse|parsing) xml|mismatched tag|harmony ?(?:error|pars)"
    r"|in message header|channel marker|(?:unknown|invalid|unexpected) (?:channel|recipient)|expecting start token"
    r"|unexpected eos|invalid diff|parse input at pos|content at end of input|empty grammar stack|advance fsm"
    r"|(?:grammar|matcher) rejected (?:the )?token"
)
GO_JSON = r"unexpected end of json input|invalid character § (?:looking for|after|in (?:string|literal|numeric))"
# Harmony's parser takes what follows a start token for a role. No client sends these.
GARBLED_ROLE = r"unknown role: (?:<\||assistant\S|analysis|commentary|final|functions\.)"
SENT = r"\bmessages\b|history|previous|request body|in (?:the |your )?request(?!\.tools)|assistant message|template"

UNSUPPORTED = _with(
    r"(?:not|n't) (?:\w{1,10} )?support|unsupported|(?:not |un)implemented|incompatible|only support"
    r"|supports? (?:only|at most)|no endpoints found that|is not an? (?:\w{1,12} ){0,3}(?:/ chat )?model"
    r"|(?:unexpected|unknown|invalid) (?:endpoint|route|url)|requires (?:--|xgrammar)|not enabled"
    r"|(?:built|compiled) without|no support",
    "unsupported",
)
MODALITY = (
    r"vision|image|audio|video|multimodal|mmproj|embedding|rerank|tool (?:use|call)|function call|\btools\b|logits"
    r"|logprobs|structured output|thinking|reasoning"
)
LEFT_OUT = (
    r"not (?:loaded|available|configured|allowed)|disabled|text only|no (?:vision|image|audio)"
    r"|(?:cannot|can't|does not|doesn't) (?:process|accept|handle|take|do\b|log)"
    r"|(?:model|server|build|backend) (?:§ )?(?:is missing|lacks|has no|cannot|can't|does not)"
)
UNPARSED = (
    r"json\.exception|(?:parse|parsing|decode|syntax) error|(?:invalid|malformed|valid) json|invalid schema"
    r"|failed to (?:parse|deserialize) (?:the )?(?:messages|tool|grammar|json|request)|^body -> |field required"
)
REQUEST_PART = _with(
    r"\bmessages?\b|\brole\b|\btool (?:call|choice|result)|input audio|image url|base64|response format"
    r"|temperature|top [pk]\b|\bparameter\b|\bfield\b"
    r"|\bcontent\b.{0,20}\b(?:to be|be|is) |reasoning (?:content|effort)|stream options|logit bias"
    r"|\b(?:height|width)\b|aspect ratio|^option §"
    r"|(?:presence|frequency|repetition) penalty|\btools\[",
    "field",
)
ILL_FORMED = _with(
    r"invalid|illegal|malformed|missing|required|not valid|\bmust\b|\bexpected|cannot (?:pass|be|have|set|use)"
    r"|not allowed|unknown|refers to|(?:not|n't) match",
    "wrong",
)
# The engine's own code, files and replies have fields and messages too.
ENGINE_PART = (
    r"(?:type|key|unknown) error|model file"
    r"|tensor|weight|gguf|metadata|config|checkpoint|upstream|\bresponse\b(?! format)|\boutput|\brpc|attribute"
)
SAMPLER_SETUP = r"initiali[sz]e (?:the )?sampler"  # from the request's grammar, before the model has written anything
TEMPLATE = rf"jinja|(?:chat|this) template|template error|prompt template|grammar|{SAMPLER_SETUP}"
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
