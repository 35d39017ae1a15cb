"""Processes for work that may crash or hang: a compiler's abort, a kernel's bad address, a barrier that never opens."""

import multiprocessing
import os
import queue
import signal
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, TypeVar

Result = TypeVar("Result")

# Forked from a server that has imported torch and Triton and never touches the GPU, so a new worker is cheap.
_context = multiprocessing.get_context("forkserver")
_PRELOADED = ["tritongemm.tuning.compiling", "tritongemm.tuning.trials"]


class Failure(Exception):
    """Why a call gave no result."""


class Worker:
    """Runs one call at a time. After a failure, which may have ruined its GPU context, the process is replaced."""

    def __init__(self) -> None:
        self._running: tuple[BaseProcess, Connection] | None = None

    def call(self, timeout_s: float, function: Callable[..., Result], *arguments: Any) -> Result:
        process, connection = self._running = self._running or _start()
        try:
            connection.send((timeout_s, function, arguments))
            timed_out = Failure(f"no result after {timeout_s:.0f} s")
            result = connection.recv() if connection.poll(timeout_s) else timed_out
        except (EOFError, OSError):
            process.join()
            result = Failure(f"its process died with status {process.exitcode}")
        if isinstance(result, Failure):
            self.close()
            raise result
        return result

    def close(self) -> None:
        running, self._running = self._running, None
        if running:
            running[0].kill()
            running[0].join()


class Pool:
    """Workers that take calls in the order in which they are submitted."""

    def __init__(self, size: int | None = None) -> None:
        """By default it leaves a core for the process that times, and stops at 16, since each holds Triton."""
        size = size or min(max(len(os.sched_getaffinity(0)) - 1, 1), 16)
        self._workers = [Worker() for _ in range(size)]
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(size)

    def submit(self, timeout_s: float, function: Callable[..., Result], *arguments: Any) -> Future[Result]:
        def call() -> Result:
            worker = self._idle.get()
            try:
                return worker.call(timeout_s, function, *arguments)
            finally:
                self._idle.put(worker)

        return self._threads.submit(call)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._workers:
            worker.close()


def _start() -> tuple[BaseProcess, Connection]:
    _context.set_forkserver_preload(_PRELOADED)
    ours, theirs = _context.Pipe()
    process = _context.Process(target=_serve, args=(theirs,), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    os.environ.pop("TRITONGEMM_RECORD", None)
    while True:
        try:
            timeout_s, function, arguments = connection.recv()
        except EOFError:
            return
        signal.alarm(int(timeout_s) + 2)  # ends a hang even if the parent has been killed
        try:
            result = function(*arguments)
        except Exception as error:
            result = Failure(str(error).strip().partition("\n")[0] or type(error).__name__)
        signal.alarm(0)
        connection.send(result)
