"""Every unary RPC as a POST of protobuf's JSON."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message

from fourfold_server import limits
from fourfold_server.api.caller import Caller
from fourfold_server.api.methods import Method
from fourfold_server.api.service import Service
from fourfold_server.errors import Invalid, OverLimit, RequestError

_STATUSES = {
    "INVALID_ARGUMENT": 400,
    "UNAUTHENTICATED": 401,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "FAILED_PRECONDITION": 409,
    "ABORTED": 409,
    "RESOURCE_EXHAUSTED": 429,
    "UNAVAILABLE": 503,
}
_UPLOAD_SECONDS = 60


class TooLarge(OverLimit):
    status = 413


class NotJson(Invalid):
    status = 415


def error_response(code: str, message: str, status: int) -> web.Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return web.json_response(
        {"code": code, "message": message[:2000]}, status=status, headers=headers
    )


def refusal(error: RequestError) -> web.Response:
    status = getattr(error, "status", None) or _STATUSES.get(error.code, 500)
    return error_response(error.code, str(error), status)


class JsonRpcs:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._bytes_held = 0

    async def call(self, method: Method, request: web.Request, caller: Caller) -> web.Response:
        # No page can send this type to another origin without first asking, and none is let.
        if request.content_type != "application/json":
            raise NotJson("send the header Content-Type: application/json")
        async with self._service.call(method.name, caller):
            with self._body() as body:
                await self._read(request, body)
                message = await asyncio.to_thread(_parse, method, body)
                answer = await self._answer(method, message, caller)
            text = await asyncio.to_thread(_print, answer)
        return web.Response(text=text, content_type="application/json")

    async def _answer(self, method: Method, message: Message, caller: Caller) -> Any:
        handle = method.handler(self._service)
        if method.takes_batches:
            return await handle(partial(asyncio.to_thread, message.SerializeToString), caller)
        caller.access.check_request(message)
        return await handle(message, caller)

    @contextmanager
    def _body(self) -> Iterator[bytearray]:
        body = bytearray()
        try:
            yield body
        finally:
            self._bytes_held -= len(body)

    async def _read(self, request: web.Request, body: bytearray) -> None:
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.content.iter_any():
                    body += chunk
                    self._bytes_held += len(chunk)
                    self._check_room(max(len(body), request.content_length or 0))
        except TimeoutError:
            raise Invalid(f"the body did not arrive within {_UPLOAD_SECONDS} s") from None
        except web.RequestPayloadError:
            raise Invalid("the body is not encoded as its headers say") from None

    def _check_room(self, size: int) -> None:
        if size > limits.HTTP_BODY_BYTES:
            most = limits.HTTP_BODY_BYTES // limits.MIB
            raise TooLarge(f"the body is over {most} MiB; send fewer rows at a time")
        if self._bytes_held > limits.BYTES_IN_FLIGHT:
            raise OverLimit("too many large requests are waiting; try again")


def _parse(method: Method, body: bytearray) -> Message:
    text = bytes(body).strip() or b"{}"
    try:
        # The parser would take a list or a string for the names of fields.
        if not text.startswith(b"{"):
            raise json_format.ParseError("it is not a JSON object")
        return json_format.Parse(text, method.request_class())
    except (json_format.ParseError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())
        raise Invalid(f"the body is not a valid {method.name}Request: {cause}") from error


def _print(message: Message) -> str:
    return json_format.MessageToJson(
        message,
        preserving_proto_field_name=True,
        always_print_fields_with_no_presence=True,
        indent=None,
    )
