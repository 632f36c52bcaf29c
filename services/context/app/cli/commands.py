"""What each subcommand does."""

import sys
import time
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import json_format
from google.protobuf.message import Message
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from ibex.context.v1 import context_pb2 as pb

from ..base.limits import PREFIX
from ..base.protocol import SERVICE
from ..chat.options import PrepareOptions, check_options
from ..client.channels import TLS, Target, service_errors
from ..client.requests import ForgetFields, PrepareFields, forget_request, prepare_request
from ..errors import CommandError, ContextError
from ..report import Bill
from ..rpc.envoy.routes import Route, find_route, read_routes
from ..rpc.mapping import CODECS, read_scored_memories
from ..service.calls import Job
from ..service.job_settings import JobSettings
from ..service.operations import Operations
from ..settings import Settings
from .bill_report import as_csv, as_json, as_text
from .explain import describe_models, describe_routes, explain, notes
from .files import files_in, opened, read_text
from .request_file import read_memories, read_request
from .tables import some

M = TypeVar("M", bound=Message)


def _serve(_: Namespace, settings: Settings) -> None:
    # Here, so that a health probe doesn't pay to load the server.
    from ..rpc.server import serve

    serve(settings)


def _health(args: Namespace, settings: Settings) -> None:
    method = "grpc.health.v1.Health/Check"
    reply = _call(args, settings, method, HealthCheckRequest(), HealthCheckResponse)
    if reply.status != HealthCheckResponse.SERVING:
        raise CommandError("NOT_SERVING")
    _print("SERVING")


def _assemble(args: Namespace, settings: Settings) -> None:
    request = read_request(args.file, pb.AssembleContextRequest)
    reply = _run(args, settings, "AssembleContext", request, pb.AssembleContextResponse)
    if args.explain:
        _print(explain(reply))
    else:
        _print(reply.assembled_context if args.text else _as_json(reply))


def _inject(args: Namespace, settings: Settings) -> None:
    request = read_request(args.file, pb.InjectDirectiveRequest)
    _print(_as_json(_run(args, settings, "InjectDirective", request, pb.InjectDirectiveResponse)))


def _prepare(args: Namespace, settings: Settings) -> None:
    given = {name: getattr(args, name) for name in PrepareFields.__annotations__}
    fields: Any = {name: value for name, value in given.items() if value is not None}
    if args.memories:
        fields["memories"] = read_scored_memories(read_memories(args.memories))
    if args.route is not None:
        fields = {**_route(args.route, settings).options.fields, **fields}
    request = prepare_request(read_text(args.file), args.api, fields)
    reply = _run(args, settings, "PrepareChat", request, pb.PrepareChatResponse)
    if args.explain:
        _print(explain(reply))
        return
    _print(reply.body.removesuffix("\n"))
    _warn(notes(reply))


def _route(name: str, settings: Settings) -> Route:
    if not settings.routes_file:
        raise CommandError(f"--route needs {PREFIX}ROUTES_FILE")
    routes = _read_routes(settings.routes_file)
    if not (route := find_route(routes, name)):
        raise CommandError(f"--route: the file has only {', '.join(routes)}")
    return route


def _routes(args: Namespace, _: Settings) -> None:
    _print(describe_routes(_read_routes(args.file).values()))


def _read_routes(file: Path) -> dict[str, Route]:
    try:
        return read_routes(file)
    except ValueError as error:
        raise CommandError(f"{file}: {error}") from None


def _report(args: Namespace, settings: Settings) -> None:
    bill = Bill(JobSettings.of(settings).model_table(), args.by, args.conversation)
    for file, _ in files_in(args.paths):
        with opened(file, errors="replace") as (lines, _):
            bill.read(lines)
    _warn([f"left out {some(bill.unreadable, 'damaged line')}"] * bool(bill.unreadable))
    if not bill.sums:
        of = "" if args.conversation is None else " of that conversation"
        raise CommandError(f"found no usage line{of}. report reads the server's JSON log")
    _print((as_json if args.json else as_csv if args.csv else as_text)(bill))


def _forget(args: Namespace, settings: Settings) -> None:
    fields: Any = {name: getattr(args, name) for name in ForgetFields.__annotations__}
    _call(args, settings, f"{SERVICE}/Forget", forget_request(fields), pb.ForgetResponse)


def _replay(args: Namespace, settings: Settings) -> None:
    # Here, since no other command needs SQLite or a pool of processes.
    from ..replay.advice import THRESHOLDS
    from ..replay.comparing import Replayer
    from ..replay.formats import LogReader
    from .replay_report import Report
    from .replaying import replay_all

    given = {name: getattr(args, name) for name in PrepareOptions.__annotations__}
    options: Any = {name: value for name, value in given.items() if value}
    if args.memories:
        options["memories"] = read_scored_memories(read_memories(args.memories))
    check_options(options)
    operations, model = Operations(JobSettings.of(settings)), options.pop("model", "")
    thresholds = () if options else THRESHOLDS
    # Trimming at the model's window would hide what clearing does, and count as a saving.
    trials = [
        PrepareOptions(clear_above_tokens=above, on_overflow="refuse") for above in thresholds
    ]
    replayer = Replayer(operations.preparer, model)
    operations.models.load_tokenizers()
    results, warnings = replay_all(args.paths, LogReader(args.api), replayer, trials or [options])
    report = Report(results, thresholds)
    _print(report.as_json() if args.json else report.as_text())
    _warn(warnings)


def _models(args: Namespace, settings: Settings) -> None:
    table = JobSettings.of(settings).model_table()
    _print(describe_models([(name, table.resolve(name)) for name in args.names]))


COMMANDS = {
    "models": _models,
    "serve": _serve,
    "health": _health,
    "assemble": _assemble,
    "inject": _inject,
    "prepare": _prepare,
    "report": _report,
    "routes": _routes,
    "forget": _forget,
    "replay": _replay,
}


def _run(args: Namespace, settings: Settings, method: str, request: Message, kind: type[M]) -> M:
    """Call the server at `--addr`, or else do a worker's job in this process, with no stores."""
    if args.addr:
        return _call(args, settings, f"{SERVICE}/{method}", request, kind)
    job = Job(CODECS[method], request.SerializeToString(), time.monotonic())
    result = Operations(JobSettings.of(settings)).run(job).answer
    if isinstance(result, ContextError):
        raise result
    assert isinstance(result, bytes)
    return kind.FromString(result)


def _call(args: Namespace, settings: Settings, method: str, request: Message, kind: type[M]) -> M:
    addr = args.addr or str(settings.grpc_addr.from_this_machine())
    token = next((token.get_secret_value() for token in settings.grpc_service_token), None)
    try:
        target = Target(addr, token, _tls(args))
        channel = target.channel()
    except (OSError, ValueError) as error:
        raise CommandError(f"TLS: {error}") from None
    with channel, service_errors():
        call = channel.unary_unary(f"/{method}", type(request).SerializeToString, kind.FromString)
        return call(request, timeout=args.timeout, metadata=target.metadata)


def _tls(args: Namespace) -> TLS | None:
    tls = TLS(
        ca_file=args.tls_ca,
        cert_file=args.tls_cert,
        key_file=args.tls_key,
        server_name=args.tls_server_name,
    )
    return tls if args.tls or tls != TLS() else None


def _as_json(message: Message) -> str:
    return json_format.MessageToJson(message, preserving_proto_field_name=True, ensure_ascii=False)


def _print(text: str) -> None:
    # As UTF-8 whatever the locale, so that a prompt comes out as the service would send it.
    sys.stdout.buffer.write(f"{text}\n".encode())
    sys.stdout.buffer.flush()


def _warn(lines: Iterable[str]) -> None:
    for line in lines:
        print(f"ibex-context: {line}", file=sys.stderr)
