"""A real redis-server on a free port."""

from valkey.asyncio import Valkey
from valkey.exceptions import ConnectionError as Unreachable

from tests.deploy.parts import program
from tests.support.process import Server, free_port

PASSWORD = "state-pass/word"


class Redis(Server):
    def __init__(self, folder, *flags):
        port = free_port()
        flags = ["--bind", "127.0.0.1", "--port", port, "--save", "", "--requirepass", PASSWORD, *flags]
        super().__init__([program("redis-server"), *flags], port, folder / "redis.log", cwd=folder)
        self.state = f"valkey://:state-pass%2Fword@127.0.0.1:{port}"
        self.client = Valkey.from_url(self.state)

    async def _is_healthy(self):
        assert self.process.poll() is None, self.log
        try:
            return await self.client.ping()
        except Unreachable:
            return False

    async def close(self):
        await self.client.aclose()
        await super().close()
