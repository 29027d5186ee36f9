"""TLS between local workers, whose connections outlive each other.

With OpenSSL 3.4 or later, a write to a dead peer leaves an error in the thread's queue. Python doesn't clear it, and
blames each other connection of that thread in turn. So one worker's death would end the cluster.
"""

import ssl
from contextlib import suppress
from typing import Any

import distributed


class _Socket(ssl.SSLSocket):
    def close(self) -> None:
        """Tornado closes a socket as soon as it fails, in the same thread."""
        super().close()
        with suppress(ssl.SSLError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("none")  # reporting this failure empties the queue


class Security(distributed.Security):
    def get_connection_args(self, role: str) -> dict[str, Any]:
        return _with_own_sockets(super().get_connection_args(role))

    def get_listen_args(self, role: str) -> dict[str, Any]:
        return _with_own_sockets(super().get_listen_args(role))


def _with_own_sockets(arguments: dict[str, Any]) -> dict[str, Any]:
    arguments["ssl_context"].sslsocket_class = _Socket
    return arguments
