"""Drawing a run's learning curve. Importing Matplotlib takes as long as a short run, so a spare process does it."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from tutelage.envs.workers.process import WorkerProcess
from tutelage.envs.workers.shared_buffer import Heartbeat
from tutelage.envs.workers.supervision import Timeouts
from tutelage.runs.store.folder import RunFolder
from tutelage.runs.store.metrics import read_rows
from tutelage.util.files import write_atomically
from tutelage.util.processes import has_spare_process


class CurvePainter:
    """The handler of the worker that draws."""

    def __init__(self, memory: Any = None) -> None:
        pass

    def png(self, rows: Sequence[Mapping[str, float]], title: str) -> bytes:
        from tutelage.media.plots import learning_curve

        file = io.BytesIO()
        learning_curve(rows, title).savefig(file, format="png")
        return file.getvalue()

    def close(self) -> None:
        pass


class LearningCurve:
    """The picture of a run's returns. Make it before training, and draw it afterwards."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._worker = None
        if has_spare_process():
            self._worker = WorkerProcess(CurvePainter, Heartbeat.SIZE, 0, Timeouts(), render=False)
            self._worker.request("png", [], title)  # loads the library and its fonts

    def draw(self, folder: RunFolder) -> None:
        folder.write(lambda: write_atomically(folder.curve, self._png(read_rows(folder.metrics))))

    def close(self) -> None:
        if self._worker:
            self._worker.close(grace=0)
            self._worker = None

    def _png(self, rows: Sequence[Mapping[str, float]]) -> bytes:
        png = None
        if self._worker and isinstance(self._worker.reply(), bytes):  # it may have been killed during a long run
            self._worker.request("png", rows, self._title)
            png = self._worker.reply()
        self.close()
        return png if isinstance(png, bytes) else CurvePainter().png(rows, self._title)
