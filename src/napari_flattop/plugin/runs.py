"""The queue of whole-layer runs that a viewer's menu and widget share."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from napari.viewer import Viewer
from psygnal import Signal
from qtpy.QtCore import QObject

from napari_flattop.job import Job
from napari_flattop.plugin.layers import Request
from napari_flattop.plugin.worker import Watch, Worker


def unwrapped(viewer: Viewer) -> Viewer:
    """The viewer behind napari's proxy, whose layers would be proxies too."""
    return getattr(viewer, "__wrapped__", viewer)


@dataclass(frozen=True, eq=False)
class Run:
    request: Request
    failed: Callable[[Exception], None]

    def __call__(self, watch: Watch) -> tuple[Job, Any]:
        job = self.request.plan()
        return job, job.compute(progress=watch.progress, cancel=watch.cancel)


class Runs(QObject):
    """Belongs to the window: a run outlives the widget, and stops with its layer or viewer."""

    changed = Signal()
    finished = Signal(object)  # the new layer

    @classmethod
    def of(cls, viewer: Viewer) -> "Runs":
        window = viewer.window._qt_window
        runs: Runs = window.findChild(cls) or cls(viewer, window)
        return runs

    def __init__(self, viewer: Viewer, window: QObject) -> None:
        super().__init__(window)
        self._viewer = viewer
        self._queue: deque[Run] = deque()  # the first is running
        self._worker = Worker(self)
        viewer.layers.events.removed.connect(self._layer_removed)

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, run: Run) -> None:
        self._queue.append(run)
        self._advance()

    def cancel(self) -> None:
        self._drop(lambda _: True)

    def _layer_removed(self, event: Any) -> None:
        self._drop(lambda run: run.request.layer is event.value)

    def _drop(self, unwanted: Callable[[Run], bool]) -> None:
        if self._queue and unwanted(self._queue[0]):
            self._worker.cancel()
        self._queue = deque(run for run in self._queue if not unwanted(run))
        self._advance()

    def _advance(self) -> None:
        if self._queue and not self._worker.busy:
            self._worker.start(self._queue[0], self._done, self._failed)
        self.changed.emit()

    def _done(self, outcome: tuple[Job, Any]) -> None:
        layer = self._queue[0].request.result_layer(*outcome)
        self._viewer.add_layer(layer)
        self._queue.popleft()
        self.finished.emit(layer)
        self._advance()

    def _failed(self, error: Exception) -> None:
        self._queue.popleft().failed(error)
        self._advance()
