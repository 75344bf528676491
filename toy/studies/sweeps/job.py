"""The program of a worker process: read a job, train and analyse, write the outcome, repeat."""

import os
import pickle
import queue
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from toy.analysis.circuit import discover
from toy.analysis.heads import heads
from toy.errors import ToyError
from toy.result import plain
from toy.studies.sweeps.workers import Job, Outcome
from toy.tasks.own import blame
from toy.training.checkpoint import MODEL_FILE, save
from toy.training.loop import train
from toy.training.run import Run, snapshot_path

EXAMPLES = 256


def perform(job: Job) -> Outcome:
    run = train(job.task, **job.options)
    if run.status != "finished":
        return Outcome({"status": run.status, "reason": run.verdict()})
    record = {
        "status": "finished",
        **{key: run.metrics[key] for key in ("accuracy", "sequence_accuracy", "loss", "slices")},
        "reached_goal": not run.missed,
        "seconds": run.seconds,
    }
    try:
        circuit = discover(run.model, run.task, examples=EXAMPLES)
        scores = heads(run.model, run.task, examples=EXAMPLES)
    except ToyError as error:  # such as a graph past the limit; the model is still worth keeping
        return Outcome(plain(record | {"reason": f"Not analysed. {error}"}), files_of(run))
    record |= {"faithfulness": circuit.faithfulness, "edges": circuit.edges}
    return Outcome(plain(record | {"roles": scores.roles, "heads": scores.heads}), files_of(run))


def files_of(run: Run) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save(run.model, folder / MODEL_FILE)
        for step, snapshot in run.snapshots.items():
            save(snapshot, snapshot_path(folder / MODEL_FILE, step))
        files = (path for path in folder.rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def serve() -> None:
    # Outcomes get the pipe to themselves; what a user's task prints goes to standard error.
    outcomes = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                jobs.put(pickle.load(sys.stdin.buffer))
        os._exit(0)  # the sweep has ended or was killed, so nobody waits for this run

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            outcome = perform(jobs.get())
        except (Exception, SystemExit) as error:
            named = f"{type(error).__name__}: {error}"
            reason = str(error) if isinstance(error, ToyError) else blame(error) or named
            outcome = Outcome.failure(reason)
        pickle.dump(outcome, outcomes)
        outcomes.flush()


if __name__ == "__main__":
    serve()
