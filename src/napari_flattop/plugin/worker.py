"""Work off the GUI thread. The work never touches Qt, so closing a window cannot hurt it."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from qtpy.QtCore import QObject, QTimer

Result = TypeVar("Result")


@dataclass
class Watch:
    """What a piece of work shares with the window."""

    cancel: threading.Event = field(default_factory=threading.Event)
    fraction: float = 0.0

    def progress(self, done: int, total: int) -> None:
        self.fraction = done / total


@dataclass(frozen=True)
class _Task:
    future: Future[Any]
    watch: Watch
    done: Callable[[Any], None]
    failed: Callable[[Exception], None]

    def cancel(self) -> None:
        self.watch.cancel.set()
        self.future.cancel()


class Worker(QObject):
    """Does one thing at a time. Work that is replaced, or whose parent dies, is dropped."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._thread = ThreadPoolExecutor(1, "flattop")
        self._tasks: list[_Task] = []  # at most one
        self._poll = QTimer(self)
        self._poll.setInterval(5)
        self._poll.timeout.connect(self._deliver)
        tasks = self._tasks  # a destroyed object's own methods are no longer called
        self.destroyed.connect(lambda: _cancel(tasks))

    @property
    def busy(self) -> bool:
        return bool(self._tasks)

    @property
    def fraction(self) -> float:
        return self._tasks[0].watch.fraction if self._tasks else 0.0

    def start(
        self,
        work: Callable[[Watch], Result],
        done: Callable[[Result], None],
        failed: Callable[[Exception], None],
    ) -> None:
        """``done`` or ``failed`` is called in the GUI thread, unless the work is dropped first."""
        self.cancel()
        watch = Watch()
        self._tasks.append(_Task(self._thread.submit(work, watch), watch, done, failed))
        self._poll.start()

    def cancel(self) -> None:
        self._poll.stop()
        _cancel(self._tasks)

    def _deliver(self) -> None:
        if not self._tasks[0].future.done():
            return
        self._poll.stop()
        task = self._tasks.pop()
        try:
            task.done(task.future.result())
        except Exception as error:
            task.failed(error)


def _cancel(tasks: list[_Task]) -> None:
    while tasks:
        tasks.pop().cancel()
