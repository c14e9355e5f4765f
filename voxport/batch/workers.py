"""The same work for many recordings: here, in several processes, or on a Dask cluster."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from voxport import progress
from voxport.batch.sharing import SharedWork
from voxport.errors import InputError, VoxportError, first_line
from voxport.extras import installed
from voxport.io.recording import Recording
from voxport.threads import usable_cores

type _Report = tuple[Any, list[logging.LogRecord]]  # a result or an error, and its warnings
_MAX_JOBS = 1024
_MAX_DEFAULT_THREADS = 4  # each takes about 130 MB in `diarize`, which is to stay under 1 GB
_IDLE_SECONDS = 5  # after which a process ends, even if its parent was killed
_CONNECT_SECONDS = 10


def _affordable_processes() -> int:
    """One for each core, as far as half of the free memory holds more of this process's size."""
    import psutil

    more = psutil.virtual_memory().available // (2 * psutil.Process().memory_info().rss)
    return min(usable_cores(), 1 + int(more))


def threads_for(threads: int | None, recordings: Sequence[Recording]) -> int:
    """By default one recording has several cores, and in a corpus each worker has one."""
    if threads is None:
        return 1 if len(recordings) > 1 else min(usable_cores(), _MAX_DEFAULT_THREADS)
    return threads or usable_cores()


def check(jobs: int | None, scheduler: str | None) -> None:
    if jobs is not None and not 0 <= jobs <= _MAX_JOBS:
        raise InputError(f"`jobs` takes 0 to {_MAX_JOBS}, not {jobs}.")
    if scheduler and jobs not in (None, 1):
        raise InputError(
            "`jobs` and `scheduler` exclude each other: a cluster has its own workers."
        )
    if scheduler:
        installed("distributed")


@contextmanager
def outcomes[Result](
    work: Callable[[Recording], Result],
    recordings: Sequence[Recording],
    jobs: int | None,
    scheduler: str | None,
) -> Iterator[Iterator[tuple[Recording, Result | VoxportError]]]:
    """Each recording's result or its error, as soon as it is known. Without `jobs`, a process
    for each further core joins in if the work takes long enough."""
    here, there = partial(_here, work), partial(_elsewhere, work)
    processes = min(usable_cores() if jobs == 0 else jobs or 1, len(recordings))
    with ExitStack() as stack:
        if any(not r.is_live for r in recordings) and (scheduler or processes > 1):
            executor = _cluster(scheduler, stack) if scheduler else _processes(processes, stack)
            reports = _gathered(executor, there, recordings)
        elif jobs is None and len(recordings) > 1:
            shared = SharedWork(
                here, there, recordings, _affordable_processes, partial(_processes, 1)
            )
            reports = stack.enter_context(closing(shared)).results()
        else:
            reports = ((recording, here(recording)) for recording in recordings)
        advance = None
        if len(recordings) > 1:  # shown at once, so that each recording's own bar is beneath it
            advance = stack.enter_context(progress.task("Recordings", len(recordings)))
        yield _relayed(reports, advance)


def _here(work: Callable[[Recording], Any], recording: Recording) -> _Report:
    try:
        return work(recording), []
    except VoxportError as error:
        return error, []
    except OSError as error:
        return VoxportError(f"{recording}: {error}"), []


def _elsewhere(work: Callable[[Recording], Any], recording: Recording) -> _Report:
    """In a worker, whose warnings must reach the user's own logging."""
    from logging.handlers import QueueHandler

    records: SimpleQueue[logging.LogRecord] = SimpleQueue()
    handler, thread = QueueHandler(records), threading.get_ident()
    handler.addFilter(lambda record: record.thread == thread)  # a cluster's worker has several
    (logger := logging.getLogger("voxport")).addHandler(handler)
    try:
        return _here(work, recording)[0], [records.get() for _ in range(records.qsize())]
    finally:
        logger.removeHandler(handler)


def _relayed(
    reports: Iterator[tuple[Recording, _Report]], advance: Callable[[float], None] | None
) -> Iterator[tuple[Recording, Any]]:
    for recording, (result, records) in reports:
        for record in records:
            logging.getLogger(record.name).log(record.levelno, "%s", record.getMessage())
        if advance:
            advance(1)
        yield recording, result


def _gathered(
    executor: Executor, attempt: Callable[[Recording], _Report], recordings: Sequence[Recording]
) -> Iterator[tuple[Recording, _Report]]:
    futures = {executor.submit(attempt, recording): recording for recording in recordings}
    for future in as_completed(futures):
        recording = futures.pop(future)
        try:
            report = future.result()
        except Exception as error:  # a process died, or the cluster went away
            report = VoxportError(f"{recording} was not finished: {first_line(error)}."), []
        yield recording, report


def _processes(jobs: int, stack: ExitStack) -> Executor:
    # Unlike multiprocessing, loky needs no `if __name__ == "__main__"` in the user's script.
    from loky import ProcessPoolExecutor

    # loky would take the models that a worker loads for a leak, and restart it with a warning.
    allowance = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e10"}
    executor = ProcessPoolExecutor(jobs, timeout=_IDLE_SECONDS, env=allowance)
    stack.callback(executor.shutdown, kill_workers=True)
    return executor  # type: ignore[no-any-return]


def _cluster(address: str, stack: ExitStack) -> Executor:
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        stack.enter_context(client)
    except (OSError, ValueError) as error:
        raise VoxportError(
            f"cannot reach a Dask scheduler at {address}: {first_line(error)}."
        ) from error
    return client.get_executor(pure=False)  # type: ignore[no-any-return]
