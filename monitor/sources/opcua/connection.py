"""A synchronous connection to an OPC UA server."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto
from cryptography import x509

from monitor.errors import Refusal
from monitor.settings.sources import OpcUaSettings
from monitor.sources.base import get_source_password

_TIMEOUT_SECONDS = 30
_DISCONNECT_TIMEOUT_SECONDS = 3


class ServerConnection:
    """The coroutines of `client` must be passed to `run_coroutine`."""

    client: Client

    def __init__(self, source: OpcUaSettings) -> None:
        logging.getLogger("asyncua").setLevel(logging.CRITICAL)  # it logs complete requests, including the password
        self._source, self._runner = source, asyncio.Runner()
        self._is_connected = False

    def run_coroutine[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return self._runner.run(coroutine)

    def open_session(self) -> None:
        """Connect. An earlier connection is closed, since a request that hangs may block all later ones."""
        self._close_session()
        self.client = self.run_coroutine(_connect_client(self._source))
        self._is_connected = True

    def close(self) -> None:
        self._close_session()
        self._runner.close()

    def _close_session(self) -> None:
        if self._is_connected:
            self._is_connected = False
            with suppress(OSError, ua.UaError):
                self.run_coroutine(asyncio.wait_for(self.client.disconnect(), _DISCONNECT_TIMEOUT_SECONDS))
            self.client.disconnect_socket()


async def _connect_client(source: OpcUaSettings) -> Client:
    # The event loop does not run while a page is stored, which the watchdog would treat as a lost connection.
    client = Client(source.url, timeout=_TIMEOUT_SECONDS, watchdog_intervall=3600)
    if source.user:
        client.set_user(source.user)
        client.set_password(get_source_password(source) or "")
    if source.server_certificate:
        certificate, private_key = _read_pem_or_der(source.certificate), _read_pem_or_der(source.private_key)
        client.application_uri = await _read_application_uri(certificate)
        policy = getattr(security_policies, f"SecurityPolicy{source.policy}")
        await client.set_security(policy, certificate, private_key, None, _read_pem_or_der(source.server_certificate))
    try:
        await client.connect()
    except (TimeoutError, ua.UaError) as error:
        message = f"{source.url} did not accept the connection: {str(error) or 'no response'}."
        if source.certificate:  # a server that cannot decrypt a request, or distrusts its sender, often sends nothing
            message += " Check that server_certificate belongs to the server, and that the server trusts certificate."
        raise Refusal(message) from None
    return client


def _read_pem_or_der(path: str) -> uacrypto.CertProperties:
    """asyncua would choose the format by the file's extension, but .crt, .cer and .key are used for both."""
    content = Path(path).read_bytes()
    return uacrypto.CertProperties(content, "pem" if b"-----BEGIN " in content else "der")


async def _read_application_uri(file: uacrypto.CertProperties) -> str:
    """Servers require the application URI to equal the URI in the client's certificate."""
    certificate = await uacrypto.load_certificate(file.path_or_content, file.extension)
    with suppress(x509.ExtensionNotFound):
        alternative_names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        for uri in alternative_names.get_values_for_type(x509.UniformResourceIdentifier):
            return str(uri)
    raise Refusal("certificate has no URI in its subjectAltName, which OPC UA requires. Create one that has.")
