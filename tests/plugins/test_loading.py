import json
import sys
import threading

import pytest

from app.config import Config, ConfigError
from app.plugins import TaskSettings


def source(key):
    return f"def register(ctx):\n    ctx.register_auxiliary_task({key!r})\n"


def title(ctx):
    defaults = {"model": "own", "timeout": 30, "extra_body": {"top_k": 3, "seed": 1}}
    ctx.register_auxiliary_task("title", defaults=defaults)


def engine(name):
    return type("Engine", (), {"name": name, "compress": lambda *_: []})()


async def test_files_modules_and_entry_points(host, tmp_path, monkeypatch):
    for name in ("json", "fw_module", "fw_entry", "fw_function"):
        (tmp_path / f"{name}.py").write_text(source(name))
    (info := tmp_path / "demo-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: demo\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[failwise.plugins]\none = fw_entry\ntwo = fw_function:register\n")
    monkeypatch.syspath_prepend(tmp_path)

    async def register(ctx):
        ctx.register_auxiliary_task("awaited")

    plugins = await host.load(tmp_path / "json.py", "fw_module", "one", "two", register)
    assert [task.key for task in plugins.tasks[1:]] == ["json", "fw_module", "fw_entry", "fw_function", "awaited"]
    assert sys.modules["json"] is json


@pytest.mark.parametrize("fault", ["raises", "exits", "hangs"])
async def test_a_plugin_that_fails_leaves_nothing_behind(host, gate, fault):
    def broken(ctx):
        ctx.register_hook("post_llm_call", print)
        ctx.register_context_engine(engine("mine"))
        ctx.register_auxiliary_task("title")
        ctx.register_auxiliary_task("lost")
        {"raises": lambda: 1 / 0, "exits": sys.exit, "hangs": gate.wait}[fault]()

    plugins = await host.load(broken, title, limits={"load_seconds": 0.5}, compression="mine", tasks={"lost": {}})
    assert host.errors == [("p0", "load")]
    assert (plugins.has_hooks, plugins.engine_name("c")) == (False, "summarize")
    assert [(task.key, task.plugin) for task in plugins.tasks] == [("compression", None), ("title", "p1")]


async def test_a_load_error_names_its_cause(host, tmp_path, caplog):
    (tmp_path / "empty.py").touch()
    await host.load(tmp_path / "absent.py", tmp_path / "empty.py", "fw_absent")
    causes = [record.fields["cause"] for record in caplog.records]
    for part, cause in zip(["No such file", "no register(ctx)", "No module named"], causes, strict=True):
        assert part in cause


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda ctx: ctx.register_hook("pre_llm_call", print), "the hooks are: post_llm_call"),
        (lambda ctx: ctx.register_hook("post_llm_call", None), "not callable"),
        (lambda ctx: ctx.register_auxiliary_task("Compression"), "belongs to failwise"),
        (lambda ctx: ctx.register_auxiliary_task("title"), "belongs to p0"),
        (lambda ctx: ctx.register_auxiliary_task("a\n"), "letters, digits"),
        (lambda ctx: ctx.register_auxiliary_task("a", defaults={"timeout": -1}), "timeout"),
        (lambda ctx: ctx.register_auxiliary_task("a", defaults={"modle": "m"}), "modle"),
        (lambda ctx: ctx.register_context_engine(engine("trim")), "taken"),
        (lambda ctx: ctx.register_context_engine(engine("None")), "could not choose"),
        (lambda ctx: ctx.register_context_engine(type(engine("mine"))), "an instance"),
        (lambda ctx: ctx.register_context_engine(object()), "`compress` method"),
    ],
)
async def test_a_bad_registration_is_a_value_error(host, caplog, attempt, cause):
    await host.load(title, attempt)
    (record,) = [record for record in caplog.records if record.levelname == "WARNING"]
    assert record.fields["cause"].startswith("ValueError")
    assert cause in record.fields["cause"]


async def test_a_plugin_registers_its_own_key_again_but_not_later(host):
    kept = []
    plugins = await host.load(lambda ctx: (title(ctx), ctx.register_auxiliary_task("title"), kept.append(ctx)))
    assert plugins.task("title") == TaskSettings("title", "auto", 60, {})
    with pytest.raises(RuntimeError, match="only while"):
        kept[0].register_hook("post_llm_call", print)


async def test_settings_are_layered(host):
    tasks = {"title": {"model": "written", "timeout": 7, "extra_body": {"seed": 2}}}
    plugins = await host.load(title, tasks=tasks, environ={"FAILWISE_AUXILIARY_TITLE_TIMEOUT": "2m"})
    assert plugins.task("title") == TaskSettings("title", "written", 120, {"top_k": 3, "seed": 2})
    assert plugins.task("compression") == TaskSettings("compression", "auto", 300, {})
    plugins.reconfigure(Config())
    assert plugins.task("title") == TaskSettings("title", "own", 120, {"top_k": 3, "seed": 1})


async def test_a_bad_variable_is_named(host):
    with pytest.raises(ConfigError, match=r"FAILWISE_AUXILIARY_TITLE_TIMEOUT: .*seconds"):
        await host.load(title, environ={"FAILWISE_AUXILIARY_TITLE_TIMEOUT": "soon"})


@pytest.mark.parametrize(
    ("config", "known"),
    [
        ({"compression": "mien", "tasks": {"title": {"model": "new"}}}, "summarize, trim, off"),
        ({"compression": "trim", "tasks": {"title": {"model": "new"}, "titel": {}}}, "compression, title"),
    ],
)
async def test_an_unknown_name_is_refused_and_changes_nothing(host, config, known):
    with pytest.raises(ConfigError, match=known):
        await host.load(title, **config)
    plugins = await host.load(title)
    with pytest.raises(ConfigError, match=known):
        plugins.reconfigure(Config(**config))
    assert (plugins.engine_name("c"), plugins.task("title").model) == ("summarize", "own")


async def test_no_plugins_no_threads(host):
    before = set(threading.enumerate())
    plugins = await host.load()
    plugins.after_answer({}, None, 1)
    assert set(threading.enumerate()) <= before
