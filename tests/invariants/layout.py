"""The operator's config, and where it lets a client's request go. That is worked out here, apart from the product."""

from app.config import Config

# Split as backend/model, this name would lead to the cloud.
LOCAL, SPARE, CLOUD = "openai/gpt-oss-20b", "spare", "gpt-5"
BOXES = {  # the engine, the model and its window
    "a": ("omlx", LOCAL, 2000),
    "b": ("omlx", LOCAL, 4000),
    "c": ("omlx", SPARE, 4000),
    "openai": ("generic", CLOUD, 4000),
}
EDITABLE = ("a", "b", "c")
# The backends of each name's own targets, and then of its fallbacks.
ROUTES = {LOCAL: (("a", "b"), ()), "coder": (("a", "b"), ("c",)), "burst": (("a",), ("openai",))}
FALLS_BACK_ON_OVERFLOW = ("burst",)
CAP = 60_000
CLIENT_KEYS = {"laptop": "key-of-laptop", "desk": "key-of-desk"}
SETTINGS = {
    "api_keys": CLIENT_KEYS,
    "retry": {"deadline": 10},
    "timeouts": {"output": 12, "silence": 8},
    "stream": {"heartbeat": 5},
    "health": {"interval": 4},
}


class Layout:
    def __init__(self, backends, max_concurrency):
        self.backends, self._max_concurrency = {*backends, "openai"}, max_concurrency
        self.keys = {}
        self.all_keys = list(CLIENT_KEYS.values())
        self.change_keys()

    def change_keys(self):
        """They do not look like keys, so only a mask that knows them will hide them."""
        for backend in BOXES:
            self.keys[backend] = f"opensesame{len(self.all_keys):03}"
            self.all_keys.append(self.keys[backend])

    def own(self, name):
        return self.backends.intersection(ROUTES[name][0])

    def reachable(self, name):
        return self.own(name) | self.backends.intersection(ROUTES[name][1])

    def before_compression(self, name):
        return self.reachable(name) if name in FALLS_BACK_ON_OVERFLOW else self.own(name)

    def config(self):
        backends = {name: self._backend(name) for name in sorted(self.backends)}
        models = {
            "coder": {"targets": self._targets("coder"), "fallbacks": [SPARE]},
            "burst": {"targets": self._targets("burst"), "fallbacks": [f"openai/{CLOUD}"], "on_overflow": "fallback"},
        }
        return Config.model_validate({"backends": backends, "models": models, **SETTINGS})

    def _targets(self, name):
        return [f"{backend}/{LOCAL}" for backend in sorted(self.own(name))]

    def _backend(self, name):
        own = (
            {"max_concurrency": self._max_concurrency}
            if name in EDITABLE
            else {"discover": False, "paid": {"daily_tokens": CAP}}
        )
        return {"url": f"http://{name}.test", "engine": BOXES[name][0], "api_key": self.keys[name], **own}
