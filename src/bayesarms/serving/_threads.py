"""Work that is done off the request path."""

import logging
import threading
import weakref
from collections.abc import Callable

logger = logging.getLogger("bayesarms.serving")

Step = Callable[[], float | None]
"""A method that does some work, and gives the seconds until its next call, or None to end."""


class BackgroundTask:
    """Repeats a step in a thread, which keeps neither the process nor the step's object alive."""

    def __init__(self, step: Step, pause_after_error: float) -> None:
        self._step, self._pause = weakref.WeakMethod(step), pause_after_error
        self._stopped, self._thread = threading.Event(), threading.Thread()

    @property
    def running(self) -> bool:
        """False in the child of a fork, which does not inherit the thread."""
        return self._thread.is_alive()

    def start(self) -> None:
        """Start it unless it is running. If two callers race, the later one's thread carries on."""
        if not self.running and not self._stopped.is_set():
            self._thread = thread = threading.Thread(None, self._run, "bayesarms", daemon=True)
            thread.start()

    def stop(self, patience: float) -> None:
        self._stopped.set()
        if self.running:
            self._thread.join(patience)

    def _run(self) -> None:
        pause: float | None = 0.0
        failing = False
        while pause is not None and not self._stopped.wait(pause):
            if (step := self._step()) is None or self._thread is not threading.current_thread():
                return
            try:
                pause, failing = step(), False
            except Exception as error:
                if not failing and not self._stopped.is_set():
                    logger.warning("Work in the background failed, and will be retried: %r", error)
                pause, failing = self._pause, True
            del step
