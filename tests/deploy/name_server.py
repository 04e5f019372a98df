"""Stands in for the cluster's DNS: a headless Service's name gives its ready pods, and answers are cached."""

import contextlib
import time

from dnslib import QTYPE, RR, A
from dnslib.server import DNSLogger, DNSServer

SERVICE_NAME = "aftermath.test"


class Resolver:
    def __init__(self, addresses, cache_seconds):
        self._addresses, self._cache_seconds = addresses, cache_seconds
        self._cached, self._expiry = [], 0

    def resolve(self, request, _handler):
        reply = request.reply()
        if request.q.qname == SERVICE_NAME and request.q.qtype == QTYPE.A:
            if time.monotonic() >= self._expiry:
                self._cached, self._expiry = self._addresses(), time.monotonic() + self._cache_seconds
            reply.add_answer(*(RR(SERVICE_NAME, rdata=A(address)) for address in self._cached))
        return reply


@contextlib.contextmanager
def name_server(addresses, cache_seconds):
    """Gives the name as a gRPC target that is looked up here alone."""
    server = DNSServer(Resolver(addresses, cache_seconds), "127.0.0.1", 0, logger=DNSLogger(logf=lambda _: None))
    server.start_thread()
    try:
        yield f"dns://127.0.0.1:{server.server.server_address[1]}/{SERVICE_NAME}"
    finally:
        server.stop()
        server.server.server_close()
