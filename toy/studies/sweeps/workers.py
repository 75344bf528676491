"""Where a sweep's runs happen: in processes on this machine, or on those of a Dask cluster.

Each run has one thread of a process apart, so its numbers do not depend on how the sweep was
spread, and a crash takes nothing else with it.
"""

import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from toy.errors import ToyError
from toy.files import write_atomically

ATTEMPTS = 2  # of a run whose process dies
CONNECT_SECONDS = 10
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}


@dataclass(frozen=True)
class Job:
    task: str
    options: dict[str, Any]


@dataclass(frozen=True)
class Outcome:
    record: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)  # the run's folder

    @staticmethod
    def failure(reason: str) -> "Outcome":
        return Outcome({"status": "failed", "reason": reason})


Outcomes = Generator[tuple[str, Outcome], None, None]  # by the job's name, as they finish


class Worker:
    """A Python process that takes one job at a time. If it dies, another replaces it."""

    def __init__(self, folder: str | None = None) -> None:
        self.folder, self.closed, self.lock = folder, False, threading.Lock()
        self.process = self.start()

    def start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "toy.studies.sweeps.job"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.folder,
            env=os.environ | ONE_THREAD | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,  # Ctrl-C is for the sweep, which then ends its workers
        )

    def run(self, job: Job) -> Outcome:
        for _ in range(ATTEMPTS):
            pipes: Any = self.process
            with suppress(EOFError, OSError, ValueError, pickle.UnpicklingError):
                pickle.dump(job, pipes.stdin)
                pipes.stdin.flush()
                outcome: Outcome = pickle.load(pipes.stdout)
                return outcome
            with self.lock:
                status = self.stop()
                if not self.closed:
                    self.process = self.start()
        return Outcome.failure(f"Its process died {ATTEMPTS} times, last with status {status}.")

    def stop(self) -> int:
        with suppress(OSError), self.process:
            self.process.kill()
        return self.process.wait()

    def close(self) -> None:
        with self.lock:
            self.closed = True
            self.stop()


def cores() -> int:
    """Those that this process may use, which under a batch system are not all."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def run_locally(jobs: Mapping[str, Job], count: int) -> Outcomes:
    workers = [Worker() for _ in range(min(count, len(jobs)))]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(name: str) -> tuple[str, Outcome]:
        worker = idle.get()
        try:
            return name, worker.run(jobs[name])
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(len(workers))
    try:
        for future in as_completed(threads.submit(run, name) for name in jobs):
            yield future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.close()


def run_with(job: Job, sources: Mapping[str, bytes]) -> Outcome:
    """What a Dask worker does. The task's files come with the job, so no disk is shared."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in sources.items():
            write_atomically(Path(folder, name), content)
        with closing(Worker(folder)) as worker:
            return worker.run(job)


def run_on_dask(
    jobs: Mapping[str, Job],
    sources: Mapping[str, bytes],
    address: str,
    progress: Callable[[str], None],
) -> Outcomes:
    try:
        import distributed
    except ImportError:
        raise ToyError("--scheduler needs Dask. Install the kit with its [dask] extra.") from None
    try:
        client = distributed.Client(address.strip(), timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ToyError(
            f"No Dask scheduler answers at {address} ({error}). Start one, or check the address."
        ) from None
    with client:
        if not client.nthreads():
            progress("The scheduler has no workers yet. Waiting for some.")
        shared: Any = client.submit(dict, list(sources.items()))  # sent once, not with each job
        names = {
            client.submit(run_with, job, shared, pure=False): name for name, job in jobs.items()
        }
        for future in distributed.as_completed(list(names), loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # whatever a remote machine raised
                if future.cancelled() or client.status != "running":
                    raise ToyError(
                        f"The scheduler at {address} is lost. Finished runs are kept: "
                        "start it again, and repeat the command."
                    ) from None
                outcome = Outcome.failure(f"{type(error).__name__}: {error}")
            yield names.pop(future), outcome
            future.release()
