"""Train and analyse every combination of options at every seed, skipping what is already done."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from toy.errors import ToyError, require_range
from toy.files import write_atomically
from toy.result import percent
from toy.studies.sweeps.census import Row, census, outline
from toy.studies.sweeps.grid import Setting, digest, parse_seeds, settings_of
from toy.studies.sweeps.summary import Sweep, label
from toy.studies.sweeps.workers import Job, cores, run_locally, run_on_dask
from toy.tasks import own, task_class
from toy.training.checkpoint import MODEL_FILE, PathLike
from toy.training.run import RUNS

RECORD_FILE = "result.json"  # written last, so a run that has one is whole
MARKER = ".toy-sweep"
CSV_FILE, JSON_FILE, FIGURE_FILE = "sweep.csv", "sweep.json", "sweep.png"


def sweep(
    task: str,
    seeds: str | Iterable[int] = "0-9",
    grid: Mapping[str, Sequence[Any]] | None = None,
    *,
    out: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Sweep:
    """`grid` lists the values of each option, as in {"d_model": [32, 64], "steps": [500]}."""
    if not isinstance(task, str):
        raise ToyError("Workers open the task by name. Put it in a file, and give 'file.py:Name'.")
    if workers is not None and scheduler is not None:
        raise ToyError("--workers counts local processes. Leave it out, or leave out --scheduler.")
    require_range("workers", 1 if workers is None else workers, 1, 1024)
    name, seeds = task_class(task).name, parse_seeds(seeds)
    sources: dict[str, bytes] = {}
    sent = task
    if own.is_own(task):
        sources, (path, member) = own.sources(task), own.locate(task)
        sent = f"{path if scheduler is None else path.name}:{member}"
    code = digest({file: hashlib.sha256(content).hexdigest() for file, content in sources.items()})
    lists = {k: v if isinstance(v, list | tuple | range) else [v] for k, v in (grid or {}).items()}
    settings = settings_of(task, lists, len(seeds), code)
    usual = RUNS / f"{name}-sweep-{digest(sorted(setting.key for setting in settings))}"
    folder = usual if out is None else Path(out).expanduser()
    claim(folder)

    runs = {run_name(setting, seed): (setting, seed) for setting in settings for seed in seeds}
    records = {run: record for run in runs if (record := kept(folder / run))}
    reused = len(records)
    jobs = {
        run: Job(sent, setting.options | {"seed": seed})
        for run, (setting, seed) in runs.items()
        if run not in records and not setting.problem
    }
    progress(f"{len(jobs)} of {len(runs)} runs to do, in {folder}")
    if jobs:
        outcomes = (
            run_locally(jobs, workers or cores())
            if scheduler is None
            else run_on_dask(jobs, sources, scheduler, progress)
        )
        with closing(outcomes):
            for count, (run, outcome) in enumerate(outcomes, 1):
                record = records[run] = outcome.record
                for file, content in outcome.files.items():
                    write_atomically(folder / run / file, content)
                write_atomically(folder / run / RECORD_FILE, json.dumps(record))
                setting, seed = runs[run]
                news = record.get("reason") or f"accuracy {percent(record['accuracy'], 2)}"
                progress(f"{count}/{len(jobs)}  {label(setting.values | {'seed': seed})}: {news}")

    rows = [[row(setting, seed, records) for seed in seeds] for setting in settings]
    every = [one for group in rows for one in group]
    result = Sweep(name, str(folder), reused, every, [census(group) for group in rows])
    write_atomically(folder / CSV_FILE, result.to_csv())
    write_atomically(folder / JSON_FILE, json.dumps(result.to_dict(), allow_nan=False))
    return result


def run_name(setting: Setting, seed: int) -> str:
    return f"{setting.key}/seed-{seed}"


def claim(folder: Path) -> None:
    """Makes sure that the summary replaces nothing but an earlier sweep's."""
    if folder.exists() and not folder.is_dir():
        raise ToyError(f"{folder} is a file. Give --out a folder.")
    for name in (CSV_FILE, JSON_FILE, FIGURE_FILE):
        if (folder / name).exists() and not (folder / MARKER).exists():
            raise ToyError(f"{folder} holds a {name} that no sweep wrote. Choose another --out.")
    write_atomically(folder / MARKER, "")


def kept(folder: Path) -> dict[str, Any] | None:
    """The record of a run that need not be done again. A failure may have been bad luck."""
    try:
        record: dict[str, Any] = json.loads((folder / RECORD_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    whole = record.get("status") == "finished" and (folder / MODEL_FILE).exists()
    return record if whole or record.get("status") == "diverged" else None


def row(setting: Setting, seed: int, records: Mapping[str, dict[str, Any]]) -> Row:
    if setting.problem:
        return Row("", seed, setting.values, "failed", setting.problem)
    record = records[run := run_name(setting, seed)]
    circuit = outline(record["edges"], record["roles"]) if "edges" in record else None
    return Row(run, seed, setting.values, **record, circuit=circuit)
