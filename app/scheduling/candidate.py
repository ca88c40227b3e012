"""A target as one request sees it at one moment: every fact about the fleet that a decision needs."""

from typing import Annotated

import msgspec

from app.core.context import Settings, Target
from app.rewrite.repairs.table import Repair
from app.scheduling.speeds import UNKNOWN_SPEEDS, Speeds

MOST_TOKENS = 2**40


class LastTurn(msgspec.Struct, frozen=True):
    """A conversation's last answered turn. It is stored, so its fields keep their names."""

    place: str
    size: Annotated[float, msgspec.Meta(ge=0, le=MOST_TOKENS)]  # its prompt, as estimated
    tokens: Annotated[int, msgspec.Meta(ge=0, le=MOST_TOKENS)] | None  # and as the backend counted it


class Estimate(msgspec.Struct, frozen=True, kw_only=True):
    """In seconds."""

    wait: float = 0
    load: float = 0
    seconds: float = 0  # its own prefill and answer
    finish: float = 0  # in all, less the benefit of the doubt that an unmeasured target gets
    uncached: float = 0  # tokens
    speeds: Speeds = UNKNOWN_SPEEDS  # as assumed


class Candidate(msgspec.Struct, frozen=True, kw_only=True):
    target: Target
    route: str  # targets of one route serve the same model
    model_names: frozenset[str] = frozenset()  # that model's, on all of them
    fallback: bool = False
    settings: Settings | None = None  # its route's

    up: bool = True
    down_since: float | None = None
    is_draining: bool = False
    is_ejected: bool = False  # as broken

    window: int | None = None
    window_is_stale: bool = False  # it tells its window only once the model is loaded
    enforced: bool = False  # failwise keeps to the window, as the backend cannot be left to judge
    cuts_silently: bool = False
    is_resizable: bool = False  # it can be loaded with any size up to `window`
    present_window: int | None = None  # the size that it has, or would be loaded with
    leeway: float = 1.0  # windows that a mere estimate may reach, where the backend would not count
    token_ratio: float = 1.0  # real tokens for each estimated one, as far as other requests show
    memory_limit: int | None = None  # the estimated size of a prompt that it lately had no memory for
    may_evict: bool = False
    greedy_by_default: bool = False
    ignores_choice: frozenset[str] = frozenset()

    repairs: tuple[Repair, ...] = ()  # all that it is known to need, which may not all apply to this request
    repair_savings: tuple[float, float] = (0, 0)  # estimated tokens, off the whole history and the compressed one
    is_second_best: bool = False  # they lose something, or it has refused such a request outright
    lacks: str = ""  # what the request needs and its engine says that it cannot take, such as "tools"

    continues: bool = False  # it could continue this request's answer
    continuable: bool = False  # some target of its route may be able to

    last_turn: LastTurn | None = None  # of this conversation, if it was answered here
    serves_conversation: bool = False  # another request with this one's opening is there now
    load: int = 0  # other requests on its backend, running or waiting
    demand: int = 0  # tokens that this one would take there, where requests take turns
    full: bool = False  # this one would have to wait
    has_place: bool = False  # this one is in its queue, or has been admitted

    speeds: Speeds = UNKNOWN_SPEEDS
    speeds_are_stale: bool = False
    usual_ratio: float = 1.0
    is_loaded: bool = True
    is_paid: bool = False
    is_remote: bool = False  # off the premises
    cached_opening: float = 0  # the size of this prompt's instructions and tools, if it has lately read them
    ahead: float = 0  # seconds of other requests' work that would go before this one, or beside it
    estimate: Estimate = Estimate()  # from the scheduler, as is `why`
    why: str = ""

    @property
    def is_working(self) -> bool:
        return self.up and not self.is_ejected
