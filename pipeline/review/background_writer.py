"""Refitting, recounting and writing outputs in background threads, so that the reviewer never waits."""

import time
from collections.abc import Callable
from threading import Condition, Thread

REFIT_DEBOUNCE_S, COUNTS_DEBOUNCE_S, OUTPUTS_DEBOUNCE_S = 0.3, 0.5, 2.0
LARGE_OUTPUTS_DEBOUNCE_S = 30.0
"""Writing every output of a large run takes many seconds, in which frames would load more slowly."""


class BackgroundWriter:
    """Calls `write` after `debounce_s` without a further change, and at `close` if a change is pending."""

    def __init__(self, write: Callable[[], object], debounce_s: float, *, backs_off: bool = True) -> None:
        """With `backs_off`, it also waits as long as the last call took, leaving CPU time for the page."""
        self._backs_off = backs_off
        self.error_message = ""
        """Why the last attempt failed, for example because a spreadsheet has a table open."""
        self._write, self._debounce_s = write, debounce_s
        self._change_count = self._written_count = 0
        self._is_closed = False
        self._condition = Condition()
        self._thread = Thread(target=self._run_loop, daemon=True)
        self._thread.start()

    @property
    def is_pending(self) -> bool:
        return self._written_count != self._change_count

    def notify_change(self) -> None:
        with self._condition:
            self._change_count += 1
            self._condition.notify()

    def stop(self) -> None:
        """End the thread without writing pending changes."""
        with self._condition:
            self._is_closed = True
            self._condition.notify()
        self._thread.join()

    def close(self) -> None:
        self.stop()
        if self.is_pending:
            self._write_pending()

    def _run_loop(self) -> None:
        duration_s = 0.0
        while self._wait_until_idle(max(self._debounce_s, duration_s)):
            start_time = time.monotonic()
            try:
                self._write_pending()
            except Exception as error:  # The page shows it, and `close` raises it if it persists.
                self.error_message = str(error) or repr(error)
            duration_s = time.monotonic() - start_time if self._backs_off else 0.0

    def _wait_until_idle(self, idle_s: float) -> bool:
        """Return True once a change is pending and `idle_s` has passed without another, or False on close."""
        with self._condition:
            self._condition.wait_for(lambda: self.is_pending or self._is_closed)
            while not self._is_closed and self._condition.wait(idle_s):
                pass
            return not self._is_closed

    def _write_pending(self) -> None:
        change_count = self._change_count
        self._write()
        self._written_count, self.error_message = change_count, ""
