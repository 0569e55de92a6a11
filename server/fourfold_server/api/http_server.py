"""The HTTP port: probes."""

from aiohttp import web

from fourfold_server.api.service import Service
from fourfold_server.errors import StartupError
from fourfold_server.settings import Settings


class HttpServer:
    def __init__(self, service: Service, settings: Settings) -> None:
        async def alive(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        application = web.Application()
        application.add_routes([web.get("/healthz", alive), web.get("/readyz", alive)])
        self._runner = web.AppRunner(application, access_log=None)
        self._address = settings.http
        self.port = 0

    async def start(self) -> None:
        host, _, port = self._address.rpartition(":")
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host.strip("[]"), int(port)).start()
        except OSError as error:
            await self._runner.cleanup()
            raise StartupError(f"cannot listen on {self._address}: is it in use?") from error
        self.port = self._runner.addresses[0][1]

    async def stop(self) -> None:
        await self._runner.cleanup()
