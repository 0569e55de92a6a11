"""A model service for gunicorn, uWSGI and uvicorn. The environment says how it starts."""

import os

if os.environ.get("PATCH_FIRST"):
    from gevent import monkey

    monkey.patch_all()

import asyncio

import fourfold

client = fourfold.Client(timeout=120)
monitor = client.monitor("m")
if os.environ.get("QUERY_FIRST"):
    client.apply_monitor("m")
monitor.log(0.5, segments={"from": "import"})


def handle(path):
    if path == "/log":
        monitor.log(0.5, segments={"from": "log"})
    elif path == "/log-in-pool":
        import gevent

        gevent.get_hub().threadpool.apply(handle, ["/log"])
    elif path == "/send":
        monitor.send([0.5], segments={"from": "send"})
        assert monitor.report().predictions
        assert next(monitor.watch()).predictions
    return str(os.getpid()).encode()


def wsgi(environ, start_response):
    body = handle(environ["PATH_INFO"])
    start_response("200 OK", [("Content-Length", str(len(body)))])
    return [body]


async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        for event in ("startup", "shutdown"):
            await receive()
            monitor.log(0.5, segments={"from": event})
            await send({"type": f"lifespan.{event}.complete"})
        return
    path = scope["path"]
    body = await asyncio.to_thread(handle, path) if path == "/send" else handle(path)
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": body})
