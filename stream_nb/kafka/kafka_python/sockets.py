"""Makes kafka-python read its sockets in large pieces.

The client reads 4 KiB at a time, and each read gives up the interpreter's lock. While another
thread computes, getting it back takes a whole switch interval, so a megabyte took over a second.
"""

import ssl
from functools import partial
from typing import Any

from kafka.errors import KafkaConnectionError

_READ_BYTES = 2**20
_NOTHING_YET = BlockingIOError, InterruptedError, ssl.SSLWantReadError, ssl.SSLWantWriteError


def read_in_bulk(manager: Any) -> None:
    connect = manager.get_connection

    def get_connection(*arguments: Any, **keywords: Any) -> Any:
        connection = connect(*arguments, **keywords)
        if "connection_made" not in vars(connection):
            connection.connection_made = partial(_attach, connection.connection_made)
        return connection

    manager.get_connection = get_connection


def _attach(connection_made: Any, transport: Any) -> None:
    transport._sock_recv = partial(_receive, transport)
    connection_made(transport)


def _receive(transport: Any) -> tuple[bytes, Exception | None]:
    """Returns what has arrived, or else the connection's fault.

    A broker that refuses a login hangs up at once. The client would drop the refusal that comes
    with the hang-up, so the fault is left for the next read to find.
    """
    socket, pieces, fault = transport._sock, [], None
    try:
        while piece := socket.recv(_READ_BYTES):
            pieces.append(piece)
            # TLS gives one record at a time, and may hold bytes that the selector cannot see.
            if not isinstance(socket, ssl.SSLSocket):
                break
        else:
            fault = KafkaConnectionError("socket disconnected")
    except _NOTHING_YET:
        pass
    except Exception as error:
        fault = KafkaConnectionError(error)
    return b"".join(pieces), None if pieces else fault
