import pytest

from tests.support.redis import Redis


@pytest.fixture
async def redis(tmp_path):
    server = await Redis(tmp_path).start()
    yield server
    await server.close()
