"""Defer SIGINT and SIGTERM until the training loop has saved a checkpoint."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextlib.contextmanager
def defer_signals() -> Iterator[Callable[[], bool]]:
    """Record the first SIGINT or SIGTERM, and raise it again on exit from the context.

    A second signal takes effect immediately. Outside the main thread, nothing is deferred.

    Yields:
      A function that returns whether a signal has been received.
    """
    if threading.current_thread() is not threading.main_thread():
        yield lambda: False
        return
    received_signals: list[int] = []
    original_handlers = {signum: signal.getsignal(signum) for signum in _SIGNALS}

    def restore_handlers() -> None:
        for signum, handler in original_handlers.items():
            signal.signal(signum, signal.SIG_DFL if handler is None else handler)

    def record_signal(signum: int, _: object) -> None:
        received_signals.append(signum)
        restore_handlers()

    for signum in _SIGNALS:
        signal.signal(signum, record_signal)
    try:
        yield lambda: bool(received_signals)
    finally:
        restore_handlers()
        if received_signals:
            signal.raise_signal(received_signals[0])
