from app.core import waiting


async def test_a_background_task_that_crashes_is_logged_and_started_again(monkeypatch):
    logged, runs = [], []

    async def work():
        runs.append(None)
        if len(runs) < 3:
            raise RuntimeError

    monkeypatch.setattr(waiting, "RESTART_AFTER", 0)
    monkeypatch.setattr(waiting, "log", lambda *_, task, **__: logged.append(task))
    await waiting.supervised("watcher", work)
    assert (len(runs), logged) == (3, ["watcher", "watcher"])
