"""TLS for a client, from files that may be replaced while it runs."""

import contextlib
import os
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path

import grpc

from aftermath.errors import InvalidArgumentError

VARIABLE = "AFTERMATH_CLIENT_TLS"
RELOAD_SECONDS = 1.0


@dataclass(frozen=True)
class Tls:
    """The files are in PEM form. When they change, calls move to a connection that uses the new ones.

    Attributes:
        ca: The authorities that may sign the server's certificate. Default: gRPC's public ones.
        cert: The client's certificate chain, for a server that demands one.
        key: That certificate's private key.
        server_name: The name that the server's certificate must have. Default: the address's host.
    """

    ca: str | os.PathLike[str] | None = None
    cert: str | os.PathLike[str] | None = None
    key: str | os.PathLike[str] | None = None
    server_name: str | None = None


def from_environment() -> Tls | None:
    switch = os.environ.get(VARIABLE) or "false"
    if switch not in ("true", "false"):
        raise InvalidArgumentError(f"{VARIABLE}: got {switch!r}; expected true or false")
    values = {field.name: os.environ.get(f"{VARIABLE}_{field.name.upper()}") or None for field in fields(Tls)}
    return Tls(**values) if switch == "true" or any(values.values()) else None


class Credentials:
    """What the files last held while they were usable. Thread-safe."""

    def __init__(self, tls: Tls) -> None:
        if bool(tls.cert) != bool(tls.key):
            raise InvalidArgumentError("tls: got only one of cert and key; expected both")
        self._tls = tls
        self._contents: list[bytes | None] = []
        self._checked = time.monotonic()
        self._reload()

    def current(self) -> grpc.ChannelCredentials:
        """The same object until the files change."""
        if (now := time.monotonic()) - self._checked >= RELOAD_SECONDS:
            self._checked = now
            with contextlib.suppress(InvalidArgumentError):
                self._reload()
        return self._credentials

    def _reload(self) -> None:
        while (contents := self._read()) != self._contents:
            self._check()
            if self._read() == contents:  # Or else they were swapped meanwhile, and may not belong together.
                self._contents = contents
                self._credentials = grpc.ssl_channel_credentials(*contents)

    def _read(self) -> list[bytes | None]:
        with _expecting("files that can be read"):
            return [Path(path).read_bytes() if path else None for path in (self._tls.ca, self._tls.key, self._tls.cert)]

    def _check(self) -> None:
        """gRPC would only fail every handshake."""
        tls, context = self._tls, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if tls.ca:
            with _expecting(f"certificates in PEM form in {tls.ca}"):
                context.load_verify_locations(tls.ca)
        if tls.cert:
            with _expecting(
                f"a certificate in {tls.cert} and its key in {tls.key}, in PEM form and without a password"
            ):
                context.load_cert_chain(tls.cert, tls.key, password="")


@contextlib.contextmanager
def _expecting(expected: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InvalidArgumentError(f"tls: {error}; expected {expected}") from None
