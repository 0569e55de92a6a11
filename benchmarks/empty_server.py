"""What the transport allows: a server that reads each batch and acknowledges it unseen."""

import sys

import grpc
import uvloop

from fourfold.v1.metrics_pb2 import Ack, IngestResponse

ACK = IngestResponse(ack=Ack(accepted=1)).SerializeToString()


async def ingest(_, context):
    while await context.read() is not grpc.aio.EOF:
        await context.write(ACK)


async def main(address):
    server = grpc.aio.server()
    handlers = {"Ingest": grpc.stream_stream_rpc_method_handler(ingest)}
    service = grpc.method_handlers_generic_handler("fourfold.v1.MetricsService", handlers)
    server.add_generic_rpc_handlers([service])
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination(timeout=600)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1]))
