"""Processes that join in once a corpus turns out to be slow, so that a short one starts none."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, wait
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from typing import Any

_PATIENCE_SECONDS = 0.3
_BATCH_SECONDS = 0.1  # of work at a time, beside which sending it costs little
_POLL_SECONDS = 0.02


class SharedWork[Item, Result]:
    """This process works through the items. A worker takes none until it is ready to run them,
    and gives back what it cannot finish, so nothing waits for a process to start."""

    def __init__(
        self,
        here: Callable[[Item], Result],
        there: Callable[[Item], Result],
        items: Sequence[Item],
        most: Callable[[], int],  # processes, this one included
        new_process: Callable[[ExitStack], Executor],
    ) -> None:
        self._here, self._there, self._most, self._new_process = here, there, most, new_process
        self._todo, self._count = deque(items), len(items)
        self._done: SimpleQueue[tuple[Item, Result]] = SimpleQueue()
        self._closed = threading.Event()
        self._threads = [threading.Thread(target=self._recruit, daemon=True)]
        self._threads[0].start()

    def results(self) -> Iterator[tuple[Item, Result]]:
        while self._count:
            if self._done.empty():
                for item in self._take(1):
                    self._done.put((item, self._here(item)))
            try:
                result = self._done.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            self._count -= 1
            yield result

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:  # the first adds the others before it ends
            thread.join()

    def _take(self, count: int) -> list[Item]:
        items: list[Item] = []
        with suppress(IndexError):
            while len(items) < count:
                items.append(self._todo.popleft())
        return items

    def _recruit(self) -> None:
        if not self._closed.wait(_PATIENCE_SECONDS) and self._todo:
            for _ in range(min(self._most() - 1, len(self._todo))):
                (thread := threading.Thread(target=self._feed, daemon=True)).start()
                self._threads.append(thread)

    def _feed(self) -> None:
        batch: list[Item] = []
        # Whatever stops a worker, this process does its work, and meets any real error itself.
        with suppress(Exception), ExitStack() as stack:
            stack.callback(lambda: self._todo.extendleft(reversed(batch)))
            process, size = self._new_process(stack), 1
            self._run(process, [])  # loads the modules that the work needs
            while batch := self._take(size):
                start = time.monotonic()
                for pair in zip(batch, self._run(process, batch), strict=True):
                    self._done.put(pair)
                fitting = int(size * _BATCH_SECONDS / max(time.monotonic() - start, 1e-3))
                # Short recordings may be followed by long ones, which must not all go to one.
                share = len(self._todo) // (4 * len(self._threads))
                size = max(min(fitting, 2 * size, share), 1)

    def _run(self, process: Executor, batch: list[Item]) -> list[Result]:
        future = process.submit(_each, self._there, batch)
        while not wait([future], _POLL_SECONDS).done and not self._closed.is_set():
            pass
        if self._closed.is_set() or future.exception():
            raise ChildProcessError
        return future.result()


def _each[Result](work: Callable[[Any], Result], items: list[Any]) -> list[Result]:
    return [*map(work, items)]
