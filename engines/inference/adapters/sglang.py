"""SGLang, which lists, counts and continues as vLLM does.

A probe must keep off two routes: GET /health generates a token, and GET /release_memory_occupation frees the weights.
"""

from engines.chat.json import Json, count, rows, section
from engines.inference.adapters.vllm import Vllm, listed_windows
from engines.inference.contract import Fetch, Inventory, ModelInfo, ProbeResponse, as_window
from engines.inference.wire.openai import TemplateWire


class SglangWire(TemplateWire):
    def ask_to_continue(self, body: Json) -> None:
        super().ask_to_continue(body)
        # It drops the reasoning and puts the text after a fresh generation prompt, which may open a new thought.
        if body["messages"][-1].get("reasoning_content"):
            body["chat_template_kwargs"] = section(body, "chat_template_kwargs") | {"enable_thinking": False}

    def respell(self, body: Json) -> None:
        """It makes a last assistant message the user's, unless that is to be continued or has `reasoning_content`."""
        messages = body.get("messages")  # only a chat's have been checked
        *earlier, last = messages if isinstance(messages, list) and messages else [None]
        if not isinstance(last, dict) or last.get("role") != "assistant" or body.get("continue_final_message"):
            return
        if last.get("tool_calls") or body.get("continue_final_message") is False:
            body["messages"] = [*earlier, last | {"reasoning_content": last.get("reasoning_content") or ""}]
        else:
            self.ask_to_continue(body)


class Sglang(Vllm):
    name = "sglang"
    title = "SGLang"
    usual_ports = (30000,)
    wire = SglangWire()
    owner = "sglang"
    truncates_silently = True  # only under --allow-auto-truncate: otherwise its models have `judges_fit`

    async def take_inventory(self, call: Fetch, listing: ProbeResponse) -> Inventory:
        windows = listed_windows(listing)
        page = await call("/server_info")
        if page.status == 404:  # an older release
            page = await call("/get_server_info")
        if page.status >= 500:  # a passing fault must not read as "it never truncates"
            page.checked()
        settings = page.json()
        limit = as_window(settings.get("max_req_input_len"))  # below the listed window where the KV pool is small
        replicas = rows(settings, "internal_states")
        slots = sum(count(each.get("effective_max_running_requests_per_dp")) or 0 for each in replicas) or None
        refuses = settings.get("allow_auto_truncate") is not True
        return Inventory(
            {
                name: ModelInfo(limit or window, loaded=True, continues=True, judges_fit=refuses, slots=slots)
                for name, window in windows.items()
            }
        )

    async def load(self, call: Fetch, model: str, window: int | None = None) -> None:
        """Its model is always loaded, so a probe tells the window."""
