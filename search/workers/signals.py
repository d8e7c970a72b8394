"""Time limits and signals."""

import faulthandler
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

HARD_LIMIT_GRACE = 15.0


class TimedOut(BaseException):
    """Not an Exception, so that a method's own `except` cannot swallow it."""


@contextmanager
def _handling(number: signal.Signals, handler: Callable[[], None]) -> Iterator[bool]:
    """Gives whether the handler could be set, which only the main thread can do."""
    if threading.current_thread() is not threading.main_thread():
        yield False
        return
    previous = signal.signal(number, lambda *_: handler())
    try:
        yield True
    finally:
        signal.signal(number, signal.SIG_DFL if previous is None else previous)


@contextmanager
def time_limit(seconds: float | None, may_exit: bool) -> Iterator[None]:
    """Raise TimedOut after `seconds`. With `may_exit`, a process that is stuck in native code then ends."""
    if seconds is None:
        yield
        return

    def expire() -> None:
        raise TimedOut

    with ExitStack() as stack:
        if stack.enter_context(_handling(signal.SIGALRM, expire)):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            stack.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        if may_exit:
            faulthandler.dump_traceback_later(seconds + HARD_LIMIT_GRACE, exit=True, file=sys.__stderr__ or 2)
            stack.callback(faulthandler.cancel_dump_traceback_later)
        yield


@contextmanager
def on_interrupt(handler: Callable[[], None]) -> Iterator[None]:
    """Call `handler` on Ctrl-C, or when asked to terminate."""
    with _handling(signal.SIGINT, handler), _handling(signal.SIGTERM, handler):
        yield


def raise_interrupt() -> NoReturn:
    raise KeyboardInterrupt
