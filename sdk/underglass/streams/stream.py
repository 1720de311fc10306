"""`stream()`: the SDK runs the loop, and the caller takes the results."""

import logging
import weakref
from collections.abc import Callable, Iterator
from typing import Generic

from underglass.camera.state import CameraState
from underglass.errors import FrameError
from underglass.streams.channel import Channel
from underglass.streams.source import Source
from underglass.streams.stage import Pending, Result, Stage
from underglass.streams.stats import Meter, StreamStats
from underglass.streams.threads import start_thread

MAX_BAD_FRAMES_IN_A_ROW = 5

StateOf = Callable[[CameraState | None], CameraState | None]
"""The state to restore a frame with, given the one that it came with."""

_log = logging.getLogger(__name__)


class Stream(Generic[Result]):
    """The results of one source, in order. Leaving a loop over it closes it, and its source."""

    def __init__(self, source: Source, stage: Stage[Result], state: StateOf) -> None:
        self._worker = _Worker(source, stage, state)
        # The threads hold only the worker, so a stream stops when it is let go, and at exit.
        weakref.finalize(self, self._worker.stop)

    @property
    def live(self) -> bool:
        """Whether it offers only its newest result, as its source does."""
        return self._worker.source.live

    @property
    def stats(self) -> StreamStats:
        worker = self._worker
        return worker.meter.stats(dropped=worker.source.dropped + worker.results.dropped)

    def reset(self) -> None:
        """Makes the next frame a first frame, as after a cut or a change of exposure."""
        self._worker.stage.sequence.reset()

    def set_smoothing(self, smoothing: float) -> None:
        """Changes the smoothing, from 0 to 1, for the frames that are not yet restored."""
        self._worker.stage.sequence.smoothing = smoothing

    def close(self) -> None:
        """Frees the source, the state and the threads. Any thread may call it, at any time."""
        self._worker.stop()

    def __iter__(self) -> Iterator[Result]:
        with self:
            while (pending := self._worker.results.get()) is not None:
                yield pending.deliver(self._worker.meter)

    def __next__(self) -> Result:
        pending = self._worker.results.get()
        if pending is None:
            self.close()
            raise StopIteration
        return pending.deliver(self._worker.meter)

    def __enter__(self) -> "Stream[Result]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Worker(Generic[Result]):
    """The inference thread.

    On a live source it does not wait for a slow caller, but keeps replacing the result on offer.
    That result's age is then at most one frame interval, its own inference and the next one.
    """

    def __init__(self, source: Source, stage: Stage[Result], state: StateOf) -> None:
        self.source = source
        self._state = state
        self.stage = stage
        self.meter = Meter()
        self.results: Channel[Pending[Result]] = Channel(live=source.live)
        self._thread = start_thread("inference", self._run)

    def stop(self) -> None:
        if self.results.is_inherited:
            return
        self.results.abandon()
        self.source.close()
        self._thread.wait()

    def _run(self) -> None:
        try:
            with self.source, self.stage.sequence:
                self._restore_all()
        except BaseException as error:
            self.results.finish(error)
        else:
            self.results.finish()

    def _restore_all(self) -> None:
        bad_in_a_row = 0
        while (arrival := self.source.next_arrival()) is not None:
            arrival = arrival._replace(state=self._state(arrival.state))
            try:
                pending = Pending.restore(self.stage, arrival)
            except FrameError as error:
                self.meter.rejected += 1
                bad_in_a_row += 1
                # A camera's glitch should not end hours of work; a wrong format should, at once.
                if not self.source.live or bad_in_a_row == MAX_BAD_FRAMES_IN_A_ROW:
                    raise
                _log.warning("skipped a frame from %s: %s", self.source.info.name, error)
            else:
                bad_in_a_row = 0
                self.results.put(pending)
