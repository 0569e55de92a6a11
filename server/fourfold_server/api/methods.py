"""The RPCs as the descriptor lists them, for the transports to serve."""

import re
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from fourfold.v1 import metrics_pb2 as pb
from fourfold_server.api.access import RPC_SCOPES, Scope
from fourfold_server.api.service import Service
from fourfold_server.errors import Invalid

SERVICE = pb.DESCRIPTOR.services_by_name["MetricsService"]


@dataclass(frozen=True)
class Method:
    descriptor: MethodDescriptor

    @property
    def name(self) -> str:
        return self.descriptor.name

    @property
    def path(self) -> str:
        return f"/{SERVICE.full_name}/{self.name}"

    @property
    def scope(self) -> Scope:
        return RPC_SCOPES[self.name]

    @property
    def is_unary(self) -> bool:
        return not (self.descriptor.client_streaming or self.descriptor.server_streaming)

    @property
    def request_class(self) -> type[Message]:
        return GetMessageClass(self.descriptor.input_type)

    def handler(self, service: Service) -> Any:
        return getattr(service, re.sub(r"(?<=.)([A-Z])", r"_\1", self.name).lower())

    @property
    def takes_batches(self) -> bool:
        """Whether its requests are batches, which its handler reads once there is room for them."""
        return self.request_class in (pb.IngestRequest, pb.SendRequest)

    def parse(self, request: bytes) -> Message:
        try:
            return self.request_class.FromString(request)
        except DecodeError as error:
            raise Invalid(f"the message is not a valid {self.name}Request") from error


METHODS = [Method(descriptor) for descriptor in SERVICE.methods]
