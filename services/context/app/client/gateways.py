"""The client of our own gateway integrations, which know their end clients' credentials."""

from ..apis.body import Json
from ..chat.values import PreparedChat
from ..limits import seconds_for
from ..protocol import CREDENTIAL_KEY
from . import AsyncClient
from .channels import service_errors
from .replies import read_prepared
from .requests import PrepareFields, prepare_request


class GatewayClient(AsyncClient):
    async def prepare_for(
        self, credential: str, body: Json, api: str, fields: PrepareFields
    ) -> PreparedChat[Json]:
        """`credential` is a digest. Cached work is shared only within that."""
        request = prepare_request(body, api, fields)
        metadata = (*self._target.metadata, (CREDENTIAL_KEY, credential))
        timeout = self._timeout + seconds_for(request.ByteSize())
        with service_errors():
            reply = await self._stub.PrepareChat(request, timeout=timeout, metadata=metadata)
        return read_prepared(reply, body)
