"""What is reported of a shared lab, and to whom."""

from app.core.context import ANYONE, Caller
from app.core.records import Outcome, RequestRecord
from app.observe.history import KEPT, RecentByKey
from tests.service.test_team import QUICK, key, keys
from tests.support.chat import conversation
from tests.support.process import eventually
from tests.support.proxy import backend
from tests.support.simulator import MemoryRefusal, Reply


def counted(prompt, cached, completion):
    choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
    usage = {"prompt_tokens": prompt, "completion_tokens": completion}
    return Reply(200, {"choices": [choice], "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}}})


async def report(proxy, name, **query):
    return (await proxy.http.get("/status", params=query, headers=key(name))).raise_for_status().json()


def test_others_traffic_does_not_push_out_a_keys_own_list():
    recent, ann = RecentByKey(), Caller(name="ann", is_admin=False)
    recent.request_ended(own := RequestRecord("/", caller=ann, outcome=Outcome.OK))
    for _ in range(KEPT):
        recent.request_ended(RequestRecord("/", caller=Caller(name="bob"), outcome=Outcome.OK))
    assert [seen.record for seen in recent.seen_by(ann).latest()] == [own]
    assert not recent.seen_by(ANYONE).find(own.id)


async def test_a_key_sees_only_what_is_its_own(box, serve):
    a = await box("omlx", {"m": 8192, "private": 8192})
    a.fail(counted(3000, 10, 2), times=None)
    proxy = await serve(a, api_keys=keys(ops={"admin": True}, ann={"models": ["m"]}, bob={}))
    own = (await proxy.chat(headers=key("ann"))).headers["x-request-id"]
    history = conversation(3000)
    for _ in range(5):
        history += [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "More."}]
        others = (await proxy.chat(history, headers=key("bob"))).headers["x-request-id"]
    proxy.config_path.write_text(proxy.config_path.read_text() + "retyr: {}\n")

    async def complaint():
        return (await report(proxy, "ops"))["config"]["error"]

    await eventually(complaint)
    ann, bob, ops = [await report(proxy, name) for name in ("ann", "bob", "ops")]
    assert [(each["id"], each["key"]) for each in ann["requests"]] == [(own, "ann")]
    assert ann["usage"] == [{"key": "ann", "model": "m", "backend": "a", "prompt": 3000, "cached": 10, "completion": 2}]
    assert [each["key"] for each in ops["usage"]] == ["ann", "bob"]
    assert [len(each["backends"][0]["models"][0]["cache_misses"]) for each in (ann, bob, ops)] == [0, 1, 1]
    for secret in ("private", "retyr", "bob", others):
        assert secret in str(ops) and secret not in str(ann)
    assert (await report(proxy, "ann", request_id=others))["requests"] == []
    assert (await proxy.http.get("/metrics", headers=key("ann"))).status_code == 403
    assert await proxy.metric("tokens_total", key="bob", model="m", backend="a", kind="cached") == 50


async def test_the_cap_the_spend_and_draining_are_told(box, serve):
    local, cloud, spare = await box("omlx"), await box("llamacpp", {"f": 8192}), await box(models={"s": 8192})
    local.fail(MemoryRefusal(), times=None)
    cloud.fail(counted(990, 0, 10))
    proxy = await serve(
        local,
        backends={"cloud": backend(cloud, paid={"daily_tokens": 1000}), "spare": backend(spare, drain=True)},
        models={"m": {"targets": ["a/m"], "fallbacks": ["cloud/f"]}},
        api_keys=keys(ops={"admin": True}, ann={}),
        **QUICK,
    )
    assert [(await proxy.chat()).status_code for _ in range(2)] == [200, 503]
    shown = await report(proxy, "ops")
    assert {each["name"]: (each["paid"], each["draining"], each["idle"]) for each in shown["backends"]} == {
        "a": (None, False, True),
        "cloud": ({"daily_tokens": 1000, "spent": 1000}, False, True),
        "spare": (None, True, True),
    }
    assert "daily-cap" in [attempt["verdict"]["rule"] for attempt in shown["requests"][0]["attempts"]]
    assert [each["paid"]["spent"] for each in (await report(proxy, "ann"))["backends"] if each["paid"]] == [None]
    assert await proxy.metric("backend_spent_tokens") == await proxy.metric("backend_daily_cap_tokens") == 1000
