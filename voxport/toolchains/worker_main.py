"""A worker's entry point: `python worker_main.py SOCKET_DESCRIPTOR SCRIPT`.

It runs in a toolchain's environment, so it imports nothing of voxport and keeps to Python 3.12.
SCRIPT defines `create_handler()`, which returns a function from input arrays to output arrays.
"""

import io
import os
import runpy
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import numpy as np


def send_arrays(connection: Connection, arrays: Iterable[Any]) -> None:
    """As .npz, which unlike a pickle is portable between NumPy versions."""
    np.savez(message := io.BytesIO(), *arrays)
    connection.send_bytes(message.getvalue())


def receive_arrays(connection: Connection) -> list[Any]:
    return list(np.load(io.BytesIO(connection.recv_bytes())).values())


def exit_with_parent() -> None:
    """The parent holds the other end of stdin open until it exits, even if it is killed."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=exit_with_parent, daemon=True).start()
    parent = Connection(int(sys.argv[1]))
    handle_request = runpy.run_path(sys.argv[2])["create_handler"]()
    send_arrays(parent, [])
    with suppress(EOFError):
        while True:
            send_arrays(parent, handle_request(receive_arrays(parent)))


if __name__ == "__main__":
    main()
