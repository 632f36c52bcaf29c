"""The server's certificates, read again whenever their files change."""

import ssl
from pathlib import Path

import grpc

from ..base.limits import PREFIX
from ..errors import CommandError
from ..settings import Settings
from ..telemetry.logs import log


def server_credentials(settings: Settings) -> grpc.ServerCredentials | None:
    """Raises `CommandError` if the files are bad now. Later, bad files are ignored."""
    cert, key, client_ca = (
        settings.tls_cert_file,
        settings.tls_key_file,
        settings.tls_client_ca_file,
    )
    if not (cert and key):
        return None
    files = _Files(cert, key, client_ca)
    return grpc.dynamic_ssl_server_credentials(
        files.load(),
        files.if_changed,  # type: ignore[arg-type]  # None keeps the last, which the stubs omit
        require_client_authentication=bool(client_ca),
    )


class _Files:
    def __init__(self, cert: Path, key: Path, client_ca: Path | None) -> None:
        self._cert, self._key, self._client_ca = cert, key, client_ca
        self._seen = self._read()

    def if_changed(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks before each handshake."""
        before, self._seen = self._seen, self._read()
        if self._seen == before:
            return None
        try:
            configuration = self.load()
        except CommandError as error:
            log.warning(f"the old certificates stay in use: {error}")
            return None
        log.info("certificates reloaded")
        return configuration

    def load(self) -> grpc.ServerCertificateConfiguration:
        # Given a bad file, gRPC doesn't say what is wrong, so the ssl module is asked first.
        trial = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            trial.load_cert_chain(self._cert, self._key, password="")
        except OSError:
            raise CommandError(
                f"{PREFIX}TLS_CERT_FILE and {PREFIX}TLS_KEY_FILE: "
                "must be a readable PEM certificate and its unencrypted key"
            ) from None
        try:
            if self._client_ca:
                trial.load_verify_locations(self._client_ca)
        except OSError:
            raise CommandError(
                f"{PREFIX}TLS_CLIENT_CA_FILE: must hold readable PEM certificates"
            ) from None
        cert, key, client_ca = self._seen
        return grpc.ssl_server_certificate_configuration([(key, cert)], client_ca or None)

    def _read(self) -> list[bytes]:
        try:
            return [f.read_bytes() if f else b"" for f in (self._cert, self._key, self._client_ca)]
        except OSError:  # `load` says which
            return [b""] * 3
