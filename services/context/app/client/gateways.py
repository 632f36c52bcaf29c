"""The client of our own gateway integrations, which know their end clients' credentials."""

from collections.abc import Mapping

from ..apis.body import Json
from ..base.limits import seconds_for
from ..chat.values import PreparedChat
from . import AsyncClient
from .channels import service_errors
from .replies import read_prepared
from .requests import PrepareFields, prepare_request


class GatewayClient(AsyncClient):
    async def prepare_for(
        self, told: Mapping[str, str], body: Json, api: str, fields: PrepareFields
    ) -> PreparedChat[Json]:
        """`told` is what the server should know of the end client, as metadata."""
        request = prepare_request(body, api, fields)
        metadata = (*self._target.metadata, *told.items())
        timeout = self._timeout + seconds_for(request.ByteSize())
        with service_errors():
            reply = await self._stub.PrepareChat(request, timeout=timeout, metadata=metadata)
        return read_prepared(reply, body)
