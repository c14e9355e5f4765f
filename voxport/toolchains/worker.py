"""Calling a script in another toolchain's Python. `worker_main.py` is the other end."""

import multiprocessing
import os
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from voxport.arrays import Array
from voxport.errors import VoxportError
from voxport.toolchains import worker_main


class WorkerExitError(VoxportError):
    def __init__(self, log_text: str) -> None:
        last_line = log_text.strip().rpartition("\n")[2]
        super().__init__(f"the worker process exited: {last_line or 'no message'}")
        self.log_text = log_text


class Worker:
    def __init__(self, connection: Connection, log_path: Path) -> None:
        """Waits until the script's `create_handler` has returned."""
        self._connection, self._log_path, self._lock = connection, log_path, threading.Lock()
        with self._report_exit():
            worker_main.receive_arrays(connection)

    def run(self, inputs: Sequence[Array]) -> Sequence[Array]:
        with self._lock, self._report_exit():
            worker_main.send_arrays(self._connection, inputs)
            return worker_main.receive_arrays(self._connection)

    def read_log(self) -> str:
        """The worker's stdout and stderr so far."""
        return self._log_path.read_text(errors="replace")

    @contextmanager
    def _report_exit(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, ConnectionError) as error:
            raise WorkerExitError(self.read_log()) from error


@contextmanager
def start_worker(python: Path, script: Path, working_directory: Path) -> Iterator[Worker]:
    """The worker's log and temporary files go to `working_directory`."""
    parent_end, child_end = multiprocessing.Pipe()
    log_path = working_directory / "worker.log"
    with log_path.open("wb") as log_file, child_end:
        process = subprocess.Popen(
            [python, "-I", "-u", worker_main.__file__, str(child_end.fileno()), script],
            cwd=working_directory,
            env=os.environ | {"TMPDIR": str(working_directory)},
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=log_file,
            pass_fds=[child_end.fileno()],
        )
    try:
        with parent_end:
            yield Worker(parent_end, log_path)
    finally:
        process.kill()
        process.communicate()
