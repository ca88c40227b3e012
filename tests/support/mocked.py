"""A fleet whose network is a respx router."""

import httpx
import respx

from app.config import Config
from app.core.context import Lookup, RequestContext
from app.core.records import Observer, RequestRecord
from app.fleet.fleet import Fleet
from app.recovery.runner import Runner


def mocked_fleet(clock=lambda: 0.0, **config):
    """One backend, `a`, at http://a.test. What no route matches is a 404."""
    router = respx.Router(base_url="http://a.test", assert_all_called=False, assert_all_mocked=False)

    async def handle(request):
        if any(route.pattern.match(request) for route in router.routes):
            return await router.async_handler(request)
        return httpx.Response(404)

    config = Config.model_validate({"backends": {"a": {"url": "http://a.test"}}, **config})
    return Fleet(config, lambda url: httpx.MockTransport(handle), clock), router


async def runner_for(fleet, request, model="m", conversation=""):
    lookup = Lookup(model)
    route = await fleet.resolve(lookup)
    context = RequestContext(
        request=request,
        lookup=lookup,
        route=route,
        config=fleet.config,
        mask=fleet.mask,
        version=fleet.version,
        conversation=conversation,
    )
    return Runner(fleet, Observer(), context, RequestRecord(""), lambda context: None)
