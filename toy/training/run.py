"""A finished or interrupted training run, and the folder that keeps it."""

import itertools
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from toy.errors import ToyError
from toy.model.transformer import Transformer
from toy.result import HIDDEN, Block, Figure, Lines, Result, Table, percent
from toy.tasks.task import Task
from toy.training.checkpoint import MODEL_FILE, read_model
from toy.training.recipe import Recipe

RUNS = Path("runs")
STATE_FILE = "state.safetensors"  # exists while the run is unfinished
LOG_FILE = "log.jsonl"
CURVE_FILE = "curve.png"
SNAPSHOTS = ".snapshots"  # NAME.safetensors keeps its snapshots in the folder NAME.snapshots


@dataclass(repr=False)
class Run(Result):
    status: Literal["finished", "interrupted", "diverged"]
    steps_done: int
    seconds: float
    recipe: Recipe
    metrics: dict[str, Any]
    missed: dict[str, float]  # the task's goals that the model did not reach
    history: list[dict[str, Any]]
    folder: str | None
    model: Transformer = field(metadata=HIDDEN)
    task: Task = field(metadata=HIDDEN)
    snapshots: dict[int, Transformer] = field(metadata=HIDDEN)

    def uninterrupted(self) -> "Run":
        """For work that trains many models: Ctrl-C ends all of it, not only this run."""
        if self.status == "interrupted":
            raise KeyboardInterrupt
        return self

    def verdict(self) -> str:
        progress = f"step {self.steps_done:,} of {self.recipe.steps:,}"
        if self.status == "diverged":
            return f"The run diverged at {progress}. Train again with a lower lr and embed_lr."
        if self.status == "interrupted":
            return f"Interrupted at {progress}." + " Add --resume to go on." * bool(self.folder)
        reached = {"overall": self.metrics["accuracy"], **self.metrics["slices"]}
        misses = [  # never rounded up to the goal
            f"{name} {percent(min(reached[name], goal - 1e-4), 2)} < {goal:.1%}"
            for name, goal in self.missed.items()
        ]
        return (
            f"Trained {self.task.name} in {self.seconds:.1f} s. On {self.metrics['examples']:,} "
            f"fresh examples, accuracy is {percent(reached['overall'], 2)} "
            f"({percent(self.metrics['sequence_accuracy'], 2)} of whole sequences)."
        ) + (
            f" The run missed its target: {', '.join(misses)}. Try more steps or another seed."
            if misses
            else ""
        )

    def describe(self) -> list[Block]:
        blocks: list[Block] = [self.verdict()]
        if slices := self.metrics.get("slices"):
            blocks.append(
                Table(["slice", "accuracy"], [[n, percent(a, 2)] for n, a in slices.items()])
            )
        if not self.history:
            return blocks
        steps = [entry["step"] for entry in self.history]
        losses = {"": (steps, [entry["loss"] for entry in self.history])}
        accuracies = {"overall": (steps, [entry["accuracy"] for entry in self.history])}
        for name in list(self.history[0]["slices"])[:6]:
            accuracies[name] = (steps, [entry["slices"][name] for entry in self.history])
        charts = [
            Lines("Loss on scored tokens", losses, "step", log="y"),
            Lines("Accuracy", accuracies, "step"),
        ]
        return [*blocks, Figure(charts)]


def new_folder(task: str) -> Path:
    for number in itertools.count(1):
        folder = RUNS / f"{task}-{number}"
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return folder


def claim(folder: Path) -> None:
    """Makes sure that a run can be written there, and that it replaces nothing."""
    if folder.exists() and not folder.is_dir():
        raise ToyError(f"{folder} is a file. Give --out a folder.")
    for name in (
        MODEL_FILE,
        STATE_FILE,
        LOG_FILE,
        CURVE_FILE,
        Path(MODEL_FILE).with_suffix(SNAPSHOTS),
    ):
        if (folder / name).exists():
            resume = ", or add --resume" * (folder / STATE_FILE).exists()
            raise ToyError(f"{folder} already holds a run ({name}). Choose another --out{resume}.")
    folder.mkdir(parents=True, exist_ok=True)


def latest_unfinished(task: str) -> Path:
    states = [
        state
        for state in RUNS.glob(f"*/{STATE_FILE}")
        if re.fullmatch(rf"{re.escape(task)}-\d+", state.parent.name)
    ]
    if not states:
        raise ToyError(
            f"{RUNS}/ has no unfinished {task} run to resume. Name its folder with --out."
        )
    return max(states, key=lambda state: state.stat().st_mtime).parent


def snapshot_path(model_file: Path, step: int) -> Path:
    return model_file.with_suffix(SNAPSHOTS) / f"step-{step:08}.safetensors"


def snapshots_of(model: Transformer) -> dict[int, Transformer]:
    """The snapshots that lie beside a model's file, by step. Empty if there are none."""
    files = (
        sorted(model.path.with_suffix(SNAPSHOTS).glob("step-*.safetensors")) if model.path else []
    )
    return {snapshot.about["step"]: snapshot for snapshot in map(read_model, files)}
