"""`submit()`: the app runs the loop, and a callback takes the results."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic

from underglass.camera.state import CameraState
from underglass.errors import FrameError, SettingError
from underglass.streams.channel import Channel
from underglass.streams.source import Arrival
from underglass.streams.stage import Pending, Result, Stage
from underglass.streams.stats import Meter, StreamStats
from underglass.streams.threads import start_thread

STUCK_AT_CLOSE_SECONDS = 3.0
STUCK_AT_EXIT_SECONDS = 2.0
"""A callback that has run for this long is no longer waited for."""

_POLL_SECONDS = 0.005
_log = logging.getLogger(__name__)
_waits: dict[threading.Thread, threading.Thread] = {}


class Feed(Generic[Result]):
    """Takes one camera's frames from the app's thread, and calls back with their results.

    Inference and the callbacks have a thread each. An error on either costs that frame only, and
    is raised by the next `submit` or by `close`.
    """

    def __init__(self, stage: Stage[Result], *, live: bool) -> None:
        self._stage = stage
        self._failure = _Failure()
        self._worker: _Worker[Result] = _Worker(live)
        weakref.finalize(self, self._worker.stop, STUCK_AT_EXIT_SECONDS)

    @property
    def stats(self) -> StreamStats:
        return self._worker.meter.stats(dropped=self._worker.dropped)

    def submit(
        self,
        frame: Any,
        callback: Callable[[Result], object],
        timestamp: float | None = None,
        *,
        state: CameraState | None = None,
    ) -> None:
        """Copies `frame` and returns. On a live feed it replaces one that is still waiting."""
        if not callable(callback):
            raise SettingError(f"the callback must be a function, not {type(callback).__name__}")
        job = (self._stage, Arrival.now(frame, timestamp, state), callback, self._failure)
        with _waiting_for(self._worker.callbacks) as may_wait:
            if not self._worker.frames.put(job, wait=may_wait):
                raise SettingError("this feed is closed; open another with feed()")
        self._failure.raise_once()

    def reset(self) -> None:
        """Makes the next frame a first frame, as after a cut or a change of exposure."""
        self._stage.sequence.reset()

    def close(self) -> None:
        """Finishes the frames that were submitted, then frees the threads and the state."""
        self._worker.close()
        self._stage.sequence.close()
        self._failure.raise_once()

    def __enter__(self) -> "Feed[Result]":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Failure:
    """The first error that has not been raised yet."""

    def __init__(self) -> None:
        self._error: BaseException | None = None
        self._lock = threading.Lock()

    def keep(self, error: BaseException) -> None:
        with self._lock:
            self._error = self._error or error

    def raise_once(self) -> None:
        with self._lock:
            error, self._error = self._error, None
        if error is not None:
            raise error


class _Worker(Generic[Result]):
    """The two threads. Only a frame in hand refers to the restorer, so an idle one can be freed."""

    def __init__(self, live: bool) -> None:
        self.meter = Meter()
        self.frames: Channel[tuple[Stage[Result], Arrival, Callable[[Result], object], _Failure]]
        self._results: Channel[tuple[Pending[Result], Callable[[Result], object], _Failure]]
        self.frames, self._results = Channel(live=live), Channel(live=live)
        self._failed = self._answered = 0
        self._calling_since: float | None = None
        self._inference = start_thread("inference", self._restore_all)
        self.callbacks = start_thread("callback", self._call_back_all)

    @property
    def dropped(self) -> int:
        return self.frames.dropped + self._results.dropped

    def close(self) -> None:
        if threading.current_thread() is self.callbacks and not self.frames.is_inherited:
            # It cannot wait for its own thread, so what is unfinished is given up.
            self.frames.abandon()
            self._results.abandon()
            self._inference.wait()
        self.stop(STUCK_AT_CLOSE_SECONDS)

    def stop(self, patience: float) -> None:
        if self.frames.is_inherited:
            return
        if threading.current_thread() in (self._inference, self.callbacks):
            self.frames.finish()  # The garbage collector may be here, with a channel's lock held.
            return
        with _waiting_for(self.callbacks) as may_wait:
            # The callbacks of the frames in hand may still submit.
            handed = self.frames.sent
            may_wait = may_wait and self._await(lambda: self._settled() >= handed, patience)
            self.frames.finish()
            self._results.stop_holding_back()
            self._inference.wait()
            if may_wait:
                self._await(lambda: False, patience)

    def _settled(self) -> int:
        return self._answered + self._failed + self.dropped

    def _await(self, is_done: Callable[[], bool], patience: float) -> bool:
        """Waits until `is_done` or the callbacks' end. False means that one is stuck."""
        while not (is_done() or self.callbacks.wait(_POLL_SECONDS)):
            if (since := self._calling_since) and time.monotonic() - since > patience:
                _log.warning("a callback has not returned in %g s; closing without it", patience)
                return False
        return True

    def _restore_all(self) -> None:
        while self._restore_next():
            pass
        self._results.finish()

    def _restore_next(self) -> bool:
        if (job := self.frames.get()) is None:
            return False
        stage, arrival, callback, failure = job
        try:
            pending = Pending.restore(stage, arrival)
        except BaseException as error:
            self.meter.rejected += isinstance(error, FrameError)
            failure.keep(error)
            self._failed += 1
        else:
            del job, stage  # The app may drop its restorer as soon as it has the result.
            self._results.put((pending, callback, failure))
        return True

    def _call_back_all(self) -> None:
        while self._call_back_next():
            pass

    def _call_back_next(self) -> bool:
        if (job := self._results.get()) is None:
            return False
        pending, callback, failure = job
        self._calling_since = time.monotonic()
        try:
            callback(pending.deliver(self.meter))
        except BaseException as error:
            failure.keep(error)
        self._calling_since = None
        self._answered += 1
        return True


@contextmanager
def _waiting_for(other: threading.Thread) -> Iterator[bool]:
    """Whether this thread may wait for `other`: not if that is itself, or is waiting for it."""
    this = threading.current_thread()
    # Each thread posts its wait before it looks, so the last to join a circle sees it.
    _waits[this] = other
    waits = _waits.copy()
    while other is not this and other in waits:
        other = waits.pop(other)
    try:
        yield other is not this
    finally:
        _waits.pop(this, None)
