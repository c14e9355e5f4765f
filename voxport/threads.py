"""Sharing work among the threads that a command was given, and keeping NumPy within them."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and its container's quota."""
    from loky import cpu_count

    return int(cpu_count())


def single_threaded_numpy() -> AbstractContextManager[Any]:
    """NumPy's products here are small, and its threads would only fight the model's."""
    if all(library.num_threads == 1 for library in _libraries().lib_controllers):
        return nullcontext()
    return _libraries().limit(limits=1)  # type: ignore[no-any-return]


class OrderedPool[Result]:
    """Runs calls on several threads, and gives their results in order. Few calls wait at a time,
    so that their inputs take little memory."""

    def __init__(self, threads: int) -> None:
        self._executor = ThreadPoolExecutor(threads) if threads > 1 else None
        self._most, self._waiting = 2 * threads, deque[Future[Result]]()

    def submit(self, call: Callable[[], Result]) -> list[Result]:
        """The results that are due, of this call or of earlier ones."""
        if self._executor is None:
            return [call()]
        self._waiting.append(self._executor.submit(call))
        return [self._waiting.popleft().result()] if len(self._waiting) > self._most else []

    def finish(self) -> Iterator[Result]:
        while self._waiting:
            yield self._waiting.popleft().result()
        if self._executor:
            self._executor.shutdown()
