"""Ollama, through its OpenAI-compatible routes."""

from engines.inference.base import Call, Engine, Json, ModelInfo, Page, Survey, as_window, count, listed_models, rows

SMALLEST_DEFAULT_WINDOW = 4096


class Ollama(Engine):
    name = "ollama"
    title = "Ollama"
    usual_ports = (11434,)
    owner = "library"
    reports_usage = True
    answers_while_busy = True
    truncates_silently = True
    assumed_window = SMALLEST_DEFAULT_WINDOW
    sample_size = 1600  # it counts only by running the prompt
    may_omit_finish_reason = False

    async def answers_as_itself(self, call: Call) -> bool:
        # Other servers imitate its /api routes, but few its greeting.
        return (await call("/")).body.startswith(b"Ollama is running")

    async def survey(self, call: Call, listing: Page) -> Survey:
        names = [name for name, _ in listed_models(listing)]
        running = {
            str(row.get("name")): ModelInfo(as_window(row.get("context_length")), loaded=True)
            for row in rows((await call("/api/ps")).json(), "models")
        }
        return Survey({name: running.get(name, ModelInfo(loaded=False)) for name in names})

    def describe(self, survey: Survey, model: str) -> ModelInfo | None:
        return survey.models.get(model) or survey.models.get(f"{model}:latest")

    def streams_the_same(self, body: Json) -> bool:
        return True

    async def count_tokens(self, call: Call, model: str, text: str) -> int | None:
        request = {"model": model, "prompt": text, "raw": True, "stream": False, "options": {"num_predict": 1}}
        return count((await call("/api/generate", request)).json().get("prompt_eval_count"))

    async def load(self, call: Call, model: str) -> None:
        (await call("/api/generate", {"model": model})).checked()
