"""What each subcommand does."""

from argparse import Namespace

from ..errors import CommandError
from ..rpc.server import serve
from ..settings import Settings


def _serve(_: Namespace, settings: Settings) -> None:
    serve(settings)


def _health(args: Namespace, settings: Settings) -> None:
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    addr = args.addr or str(settings.grpc_addr.from_this_machine())
    with grpc.insecure_channel(addr) as channel:
        try:
            reply = health_pb2_grpc.HealthStub(channel).Check(  # type: ignore[attr-defined]
                health_pb2.HealthCheckRequest(), timeout=2
            )
        except grpc.RpcError as error:
            raise CommandError(f"{addr}: {error.code().name}") from None
    if reply.status != reply.SERVING:
        raise CommandError(f"{addr}: NOT_SERVING")
    print("SERVING")


COMMANDS = {"serve": _serve, "health": _health}
