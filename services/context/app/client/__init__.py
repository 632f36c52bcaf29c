"""Clients for proxies written in Python. They take and return providers' own dicts."""

from typing import Any, Self, Unpack

from ibex.context.v1 import context_pb2 as pb
from ibex.context.v1.context_pb2_grpc import ContextAssemblyServiceStub

from ..chat.values import BodyForm, PreparedChat
from .channels import TLS, ServiceError, Target, service_errors
from .replies import Injected, read_injected, read_prepared
from .requests import (
    AssembleFields,
    ForgetFields,
    InjectOptions,
    MessageDicts,
    PrepareFields,
    assemble_request,
    forget_request,
    inject_request,
    prepare_request,
    usage_request,
)

__all__ = ["TLS", "AsyncClient", "Client", "Injected", "ServiceError"]


class _BaseClient:
    def __init__(
        self,
        addr: str = "127.0.0.1:9092",
        *,
        timeout: float = 1.0,
        token: str | None = None,
        tls: TLS | None = None,
        round_robin: bool = False,
    ) -> None:
        """`timeout` is each call's deadline in seconds, unless the call gives its own.

        `round_robin` spreads calls over the healthy addresses that `addr` resolves to.
        """
        self._timeout = timeout
        self._target = Target(addr, token, tls, round_robin)
        self._connect()

    def _connect(self) -> None:
        raise NotImplementedError

    def _options(self, timeout: float | None) -> dict[str, Any]:
        seconds = self._timeout if timeout is None else timeout
        return {"timeout": seconds, "metadata": self._target.metadata}


class Client(_BaseClient):
    """Keep one for the life of the process: it is safe to share between threads.

    A failed call raises `ServiceError`. Input that cannot be sent raises its base, `ContextError`.
    """

    def _connect(self) -> None:
        self._channel = self._target.channel()
        self._stub = ContextAssemblyServiceStub(self._channel)

    def assemble(
        self, *, timeout: float | None = None, **fields: Unpack[AssembleFields]
    ) -> pb.AssembleContextResponse:
        with service_errors():
            return self._stub.AssembleContext(assemble_request(fields), **self._options(timeout))

    def inject(
        self,
        messages: MessageDicts,
        directive: str,
        mode: str = "system_first",
        *,
        timeout: float | None = None,
        **options: Unpack[InjectOptions],
    ) -> Injected:
        request = inject_request(messages, directive, mode, options)
        with service_errors():
            return read_injected(self._stub.InjectDirective(request, **self._options(timeout)))

    def prepare(
        self,
        body: BodyForm,
        *,
        api: str = "openai_chat",
        timeout: float | None = None,
        **fields: Unpack[PrepareFields],
    ) -> PreparedChat[BodyForm]:
        """The result's body has the form of `body`: a dict, text or bytes."""
        request = prepare_request(body, api, fields)
        with service_errors():
            reply = self._stub.PrepareChat(request, **self._options(timeout))
        return read_prepared(reply, body)

    def forget(self, *, timeout: float | None = None, **owner: Unpack[ForgetFields]) -> None:
        """No conversation of that user's, or agent's, keeps the memories that it has been given."""
        with service_errors():
            self._stub.Forget(forget_request(owner), **self._options(timeout))

    def report_usage(self, receipt: str, usage: object, *, timeout: float | None = None) -> None:
        """`usage` is the response's: an SDK's object, a dict or JSON text. None if it had none."""
        with service_errors():
            self._stub.ReportUsage(usage_request(receipt, usage), **self._options(timeout))

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """`Client` for asyncio. Create it inside the event loop that will use it."""

    def _connect(self) -> None:
        self._channel = self._target.async_channel()
        self._stub = ContextAssemblyServiceStub(self._channel)

    async def assemble(
        self, *, timeout: float | None = None, **fields: Unpack[AssembleFields]
    ) -> pb.AssembleContextResponse:
        request = assemble_request(fields)
        with service_errors():
            return await self._stub.AssembleContext(request, **self._options(timeout))

    async def inject(
        self,
        messages: MessageDicts,
        directive: str,
        mode: str = "system_first",
        *,
        timeout: float | None = None,
        **options: Unpack[InjectOptions],
    ) -> Injected:
        request = inject_request(messages, directive, mode, options)
        with service_errors():
            return read_injected(
                await self._stub.InjectDirective(request, **self._options(timeout))
            )

    async def prepare(
        self,
        body: BodyForm,
        *,
        api: str = "openai_chat",
        timeout: float | None = None,
        **fields: Unpack[PrepareFields],
    ) -> PreparedChat[BodyForm]:
        """The result's body has the form of `body`: a dict, text or bytes."""
        request = prepare_request(body, api, fields)
        with service_errors():
            reply = await self._stub.PrepareChat(request, **self._options(timeout))
        return read_prepared(reply, body)

    async def forget(self, *, timeout: float | None = None, **owner: Unpack[ForgetFields]) -> None:
        with service_errors():
            await self._stub.Forget(forget_request(owner), **self._options(timeout))

    async def report_usage(
        self, receipt: str, usage: object, *, timeout: float | None = None
    ) -> None:
        with service_errors():
            await self._stub.ReportUsage(usage_request(receipt, usage), **self._options(timeout))

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
