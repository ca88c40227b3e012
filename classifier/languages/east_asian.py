"""Chinese, Japanese, Korean and Vietnamese."""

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
