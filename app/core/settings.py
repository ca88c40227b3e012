"""A model's `defaults` and `overrides`, applied to a request's body in the backends' own format. Pure."""

from dataclasses import dataclass, field

from engines.inference import Json

OUTPUT_LIMITS = ("max_completion_tokens", "max_tokens", "n_predict")
THINKING = ("chat_template_kwargs", "reasoning_effort")


@dataclass(frozen=True, slots=True, eq=False)
class Settings:
    defaults: Json = field(default_factory=dict)
    overrides: Json = field(default_factory=dict)

    def applied_to(self, body: Json, thinks: bool) -> Json:
        """The limit on output is one setting under several names. A null override takes a field out."""
        has_limit = any(body.get(name) is not None for name in OUTPUT_LIMITS)
        clients_own = (*(OUTPUT_LIMITS if has_limit else ()), *(() if thinks else THINKING))
        replaced = OUTPUT_LIMITS if self.overrides.keys() & OUTPUT_LIMITS else ()
        defaults = {name: value for name, value in self.defaults.items() if name not in clients_own}
        sent = {name: value for name, value in body.items() if value is not None or name not in defaults}
        below = {name: value for name, value in _merged(defaults, sent).items() if name not in replaced}
        merged = _merged(below, self.overrides)
        return {name: value for name, value in merged.items() if value is not None or name not in self.overrides}


def largest_limit(body: Json) -> int | None:
    """Where a request limits its output under several names, a backend may heed any of them."""
    return max((limit for limit in map(body.get, OUTPUT_LIMITS) if type(limit) is int and limit > 0), default=None)


def _merged(below: Json, above: Json) -> Json:
    """A template's options are separate settings. Any other object, such as a schema, is one value."""
    options = [each.get("chat_template_kwargs") for each in (below, above)]
    if isinstance(options[0], dict) and isinstance(options[1], dict):
        return below | above | {"chat_template_kwargs": options[0] | options[1]}
    return below | above
