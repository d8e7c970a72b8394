"""Processes that share the GPU, warm up apart, and are then timed together."""

import gc
import os
import time
import traceback
from collections.abc import Callable, Sequence
from multiprocessing import get_context
from multiprocessing.connection import Connection, wait
from typing import Any, Self

import torch

Prepare = Callable[[], Callable[[], Any]]
"""Loads and warms up in a worker, and gives the work that is to be timed."""


class WorkerError(Exception):
    """A worker raised, died or took too long."""


class OutOfTimeError(WorkerError):
    pass


class Workers:
    """They last from one timing to the next, since their imports take longer than most trials."""

    def __init__(self) -> None:
        self._processes: list[Any] = []
        self._pipes: list[Connection] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def timed(self, work: Sequence[Prepare], deadline: float) -> tuple[float, list[Any]]:
        """The seconds from when all are ready until the last has ended, and what each one gave."""
        while len(self._pipes) < len(work):
            self._start_one()
        try:
            self._ask(work, deadline)
            start = time.perf_counter()
            results = self._ask(["start"] * len(work), deadline)
            seconds = time.perf_counter() - start
            self._ask(["free the memory"] * len(work), deadline)
        except WorkerError:
            self.end()  # After an error of CUDA's, a process is of no more use.
            raise
        return seconds, results

    def end(self) -> None:
        """The next timing starts new ones."""
        for process in self._processes:
            process.kill()
        for process, pipe in zip(self._processes, self._pipes, strict=True):
            process.join()
            pipe.close()
        self._processes, self._pipes = [], []

    def _start_one(self) -> None:
        context = get_context("spawn")
        own, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(theirs,))
        process.start()
        theirs.close()
        self._processes.append(process)
        self._pipes.append(own)

    def _ask(self, messages: Sequence[Any], deadline: float) -> list[Any]:
        pipes, answers = self._pipes[: len(messages)], {}
        try:
            for pipe, message in zip(pipes, messages, strict=True):
                pipe.send(message)
            while waiting := [pipe for pipe in pipes if pipe not in answers]:
                ready = wait(waiting, max(deadline - time.time(), 0))
                if not ready:
                    raise OutOfTimeError("it ran out of time")
                answer = answers[ready[0]] = ready[0].recv()
                if isinstance(answer, WorkerError):
                    raise answer
        except (EOFError, ConnectionError) as error:
            raise WorkerError("its process died") from error
        return [answers[pipe] for pipe in pipes]


def _serve(pipe: Connection) -> None:
    # The Trainer would spread its trial over every GPU that it sees.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    torch.set_num_threads(1)
    try:
        while True:
            _work_once(pipe)
            gc.collect()
            torch.cuda.empty_cache()
            pipe.send("freed")
    except Exception as error:
        traceback.print_exc()
        pipe.send(WorkerError(" ".join(f"{type(error).__name__}: {error}".split())[:300]))


def _work_once(pipe: Connection) -> None:
    work = pipe.recv()()
    pipe.send("ready")
    pipe.recv()
    pipe.send(work())
    pipe.recv()
