"""Ollama, through its OpenAI-compatible routes."""

from engines.inference.base import Call, Engine, ModelInfo, Page, Survey, as_window, listed_models, rows

SMALLEST_DEFAULT_WINDOW = 4096  # for releases whose /api/ps does not tell


class Ollama(Engine):
    name = "ollama"
    reports_usage = True
    truncates_silently = True
    may_omit_finish_reason = False

    async def survey(self, call: Call, listing: Page) -> Survey:
        names = [name for name, _ in listed_models(listing)]
        running = {
            str(row.get("name")): ModelInfo(as_window(row.get("context_length")) or SMALLEST_DEFAULT_WINDOW, True)
            for row in rows((await call("/api/ps")).json(), "models")
        }
        return Survey({name: running.get(name, ModelInfo(loaded=False)) for name in names})

    def describe(self, survey: Survey, model: str) -> ModelInfo | None:
        return survey.models.get(model) or survey.models.get(f"{model}:latest")

    async def load(self, call: Call, model: str) -> None:
        (await call("/api/generate", {"model": model})).checked()
