"""Keeps what a user's code prints in its trial's log, also from native libraries and child processes.

The process's output goes straight to a file, so a crash loses none of it and no pipe can fill up.
"""

import ctypes
import io
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, TextIO

from search.workers.trial_files import Files

FIRST_BYTES, LAST_BYTES = 64 << 10, 192 << 10
"""What a log keeps."""
_GAP = b"\n[... episweep left out the middle of this log ...]\n"
_LOOK_SECONDS, _SEND_SECONDS = 0.2, 10.0

_ONE_AT_A_TIME = threading.Lock()


@contextmanager
def keeping_output(files: Files, names: Sequence[str], resumes: bool, echoes: bool) -> Iterator[None]:
    """Trials that run as one group get the same log. With `echoes`, standard error shows it too.

    A log is not worth a trial, so one that cannot be written is done without.
    """
    with ExitStack() as stack:
        # A process has one output, which a study on another of its threads may have taken.
        if _ONE_AT_A_TIME.acquire(blocking=False):
            stack.callback(_ONE_AT_A_TIME.release)
            with suppress(OSError):
                echo = stack.enter_context(_standard_error()) if echoes else None
                log = stack.enter_context(_watched(files, names, resumes, echo))
                stack.enter_context(_redirected(log.fileno()))
        yield


class _Log:
    def __init__(self, file: BinaryIO, files: Files, copies: Sequence[str], echo: TextIO | None) -> None:
        self._file, self._files, self._copies, self._echo = file, files, copies, echo
        self._seen, self._unsent, self._sent = self.size, False, time.monotonic()

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def watch(self, ended: threading.Event) -> None:
        while not ended.wait(_LOOK_SECONDS):
            self.look(is_last=False)

    def look(self, is_last: bool) -> None:
        with suppress(OSError):
            if (size := self.size) > self._seen:
                if self._echo:
                    start = max(self._seen, size - LAST_BYTES)
                    print(
                        self._read(start, size - start).decode(errors="replace"),
                        end="",
                        file=self._echo,
                        flush=True,
                    )
                self._seen, self._unsent = size, True
            # Lines that arrive during a cut may be lost or misplaced, so while the trial runs cuts are rare.
            if size > (1 if is_last else 4) * (FIRST_BYTES + LAST_BYTES):
                self._cut()
            if self._unsent and (is_last or time.monotonic() - self._sent > _SEND_SECONDS):
                self._sent = time.monotonic()
                for name in self._copies:
                    self._files.write(name, self._read(0, self._seen))
                self._unsent = False

    def _cut(self) -> None:
        last = self._read(self.size - LAST_BYTES + len(_GAP), LAST_BYTES)
        self._file.truncate(FIRST_BYTES)
        self._file.write(_GAP + last)
        self._seen = FIRST_BYTES + len(_GAP + last)

    def _read(self, start: int, length: int) -> bytes:
        return os.pread(self._file.fileno(), length, start)


@contextmanager
def _watched(files: Files, names: Sequence[str], resumes: bool, echo: TextIO | None) -> Iterator[BinaryIO]:
    """Where the output is on this machine, the file is the first trial's log itself."""
    path, ended = files.local_path(names[0]), threading.Event()
    with _opened(path) as file:
        if not resumes:
            file.truncate(0)
        elif not path:
            file.write(files.read(names[0]) or b"")
        log = _Log(file, files, names[1:] if path else names, echo)
        watcher = threading.Thread(target=log.watch, args=(ended,), name="log", daemon=True)
        watcher.start()
        try:
            yield file
        finally:
            ended.set()
            watcher.join()
            log.look(is_last=True)
            if path and not log.size:
                path.unlink(missing_ok=True)


@contextmanager
def _opened(path: Path | None) -> Iterator[BinaryIO]:
    """For appending, so that what is printed after a cut follows it."""
    with nullcontext(path.parent) if path else tempfile.TemporaryDirectory() as folder:
        Path(folder).mkdir(exist_ok=True)
        with (path or Path(folder, "log")).open("a+b", buffering=0) as file:
            yield file


@contextmanager
def _standard_error() -> Iterator[TextIO]:
    """As it is now, whatever becomes of descriptor 2. A notebook's is a stream of its own."""
    with os.fdopen(os.dup(2), "w", errors="replace") as copy:
        yield copy if sys.stderr in (sys.__stderr__, _lasting_stream()) else sys.stderr


@contextmanager
def _redirected(target: int) -> Iterator[None]:
    with ExitStack() as stack:
        _flush()
        for descriptor in (1, 2):
            before = os.dup(descriptor)
            stack.callback(os.close, before)
            stack.callback(os.dup2, before, descriptor)
            os.dup2(target, descriptor)
        stack.callback(_flush)
        if _lasting_stream().closed:  # As happens when a script wraps `sys.stdout.buffer` anew.
            _lasting_stream.cache_clear()
        with redirect_stdout(_lasting_stream()), redirect_stderr(_lasting_stream()):
            yield


@cache
def _lasting_stream() -> TextIO:
    """A logger that is set up in one trial keeps its stream for the next."""
    return io.TextIOWrapper(io.FileIO(2, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)


def _flush() -> None:
    for stream in (sys.__stdout__, sys.__stderr__):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()  # type: ignore[union-attr]
    _c_library().fflush(None)


_c_library = cache(lambda: ctypes.CDLL(None))
