import time

import httpx
import pytest

from app.config import BackendConfig
from app.fleet.backend import Backend


@pytest.fixture
async def probed():
    """await probed(box) -> a Backend that has probed it once."""
    async with httpx.AsyncHTTPTransport() as transport:

        async def probe(box):
            backend = Backend("a", BackendConfig(url=box.url), transport, time.monotonic, 3)
            await backend.probe()
            return backend

        yield probe
