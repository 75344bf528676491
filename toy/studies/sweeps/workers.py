"""Where a sweep's runs happen: in processes on this machine, or on those of a Dask cluster.

Each run has one thread of a process apart, so its numbers do not depend on how the sweep was
spread, and a crash takes nothing else with it.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import loky

from toy import allocator
from toy.errors import ToyError
from toy.studies.sweeps.source import Source

ATTEMPTS = 2  # of a run whose process dies
CONNECT_SECONDS = 10
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
NO_BARS = {"TQDM_DISABLE": "1"}  # those of several workers would write over each other


@dataclass(frozen=True)
class Job:
    task: str
    options: dict[str, Any]
    behaviour: str = ""  # the digest that a user's task must have


@dataclass(frozen=True)
class Outcome:
    record: dict[str, Any]
    files: dict[str, bytes] = field(default_factory=dict)  # the run's folder

    @staticmethod
    def failure(reason: str) -> Outcome:
        return Outcome({"status": "failed", "reason": reason})


type Perform = Callable[[Job, Source | None], Outcome]
type Outcomes = Generator[tuple[str, Outcome]]  # by the job's name, as they finish


def run_locally(
    perform: Perform, jobs: Mapping[str, Job], source: Source | None, count: int | None = None
) -> Outcomes:
    """Each process is a pool of its own, since a pool fails all its jobs when a process dies."""
    count = count or loky.cpu_count()  # under a batch system or in a container, not all cores
    waiting, deaths = deque(jobs), Counter[str]()
    running: dict[Future[Outcome], tuple[str, Any]] = {}
    idle: list[Any] = []
    lifeline, held_end = multiprocessing.Pipe(duplex=False)
    try:
        while waiting or running:
            while waiting and len(running) < count:
                name, pool = waiting.popleft(), idle.pop() if idle else new_pool(lifeline)
                running[pool.submit(perform, jobs[name], source)] = name, pool
            # On Windows, Ctrl-C does not end a wait without a timeout.
            for future in wait(running, timeout=1, return_when=FIRST_COMPLETED).done:
                name, pool = running.pop(future)
                if not isinstance(future.exception(), loky.BrokenProcessPool):
                    idle.append(pool)
                    yield name, future.result()
                    continue
                deaths[name] += 1
                if deaths[name] < ATTEMPTS:
                    waiting.appendleft(name)
                else:
                    yield name, Outcome.failure(f"Its process died {ATTEMPTS} times.")
    finally:
        for pool in [*idle, *(pool for _, pool in running.values())]:
            pool.shutdown(kill_workers=True)
        held_end.close()
        lifeline.close()


def new_pool(lifeline: Any) -> Any:
    environment = ONE_THREAD | NO_BARS | allocator.ENVIRONMENT
    return loky.ProcessPoolExecutor(1, initializer=begin, initargs=(lifeline,), env=environment)


def begin(lifeline: Any) -> None:
    """What a new process does first."""

    def end_with_the_sweep() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()  # nothing is sent: this returns when the sweep's process is gone
        os._exit(0)

    threading.Thread(target=end_with_the_sweep, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the sweep, which ends its workers
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a task prints stays out of the JSON
    sys.stdout = sys.stderr


def run_apart(perform: Perform, job: Job, source: Source | None) -> Outcome:
    """What a Dask worker does. The task's files come with the job, so no disk is shared."""
    # Dask marks its workers as daemons, which may have no children lest those outlive them.
    multiprocessing.current_process().daemon = False
    return dict(run_locally(perform, {"": job}, source, 1))[""]


def run_on_dask(
    perform: Perform,
    jobs: Mapping[str, Job],
    source: Source | None,
    address: str,
    progress: Callable[[str], None],
) -> Outcomes:
    try:
        import distributed
    except ImportError:
        raise ToyError("--scheduler needs Dask. Install the kit with its [dask] extra.") from None
    lost = ToyError(
        f"The scheduler at {address} is lost. Finished runs are kept: "
        "start it again, and repeat the command."
    )
    with silenced("distributed", "tornado", "asyncio"):
        try:
            client = distributed.Client(
                address.strip(), timeout=CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise ToyError(
                f"No Dask scheduler answers at {address} ({error}). "
                "Start one, or check the address."
            ) from None
        with client:
            try:
                if not client.nthreads():
                    progress("The scheduler has no workers yet. Waiting for some.")
                shared = client.submit(lambda: source, pure=False)  # sent once, not with each job
                names = {
                    client.submit(run_apart, perform, job, shared, pure=False): name
                    for name, job in jobs.items()
                }
            except Exception:
                if client.status == "running":
                    raise
                raise lost from None
            for future in distributed.as_completed(list(names), loop=client.loop):
                try:
                    outcome = future.result()
                except Exception as error:  # whatever a remote machine raised
                    if future.cancelled() or client.status != "running":
                        raise lost from None
                    outcome = Outcome.failure(f"{type(error).__name__}: {error}")
                yield names.pop(future), outcome
                future.release()


@contextmanager
def silenced(*libraries: str) -> Iterator[None]:
    """They log pages of traceback for a lost connection, which one message reports."""
    loggers = [
        logging.getLogger(name)
        for name in [*libraries, *logging.root.manager.loggerDict]
        if name.partition(".")[0] in libraries
    ]
    levels = {logger: logger.level for logger in loggers}
    for logger in loggers:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
