"""How each shipped checkpoint is made. `python -m toy.studies.shipped [NAME ...]` rebuilds them."""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from toy.errors import choose
from toy.files import CHECKPOINTS
from toy.model import handmade
from toy.model.transformer import Transformer
from toy.tasks.filter import Filter
from toy.tasks.lexicon import CATEGORY_WORDS, ITEM_WORDS
from toy.tasks.motif import Motif
from toy.tasks.task import Task
from toy.training.checkpoint import save
from toy.training.loop import FINAL_TOKENS, measure, train
from toy.training.run import SNAPSHOTS, snapshot_path

Made = tuple[Transformer, Task, dict[int, Transformer]]  # with its snapshots


def trained(task: str, **options: Any) -> Made:
    run = train(task, **options)
    print(run.verdict(), file=sys.stderr)
    return run.model, run.task, run.snapshots


def by_hand(model: Transformer, task: Task) -> Made:
    model.about = {"handmade": True, "metrics": measure(model, task, FINAL_TOKENS, 1)}
    return model, task, {}


def handmade_induction() -> Made:
    task = Motif(distinct=True)
    return by_hand(handmade.induction_model(task.vocab, task.n_ctx), task)


def handmade_filter() -> Made:
    task = Filter(questions=("which",))
    items, predicates = (
        {str(word): kind for kind in range(task.categories) for word in words[:, kind].ravel()}
        for words in (ITEM_WORDS, CATEGORY_WORDS)
    )
    return by_hand(handmade.filter_model(task.vocab, task.n_ctx, items, predicates), task)


# With the question first, the last token may not see the category, so the items must carry flags.
EAGER = dict(
    questions=("which", "first", "last", "any"),
    two_endings=True,
    mask_queries=("=",),
    mask_keys=tuple(CATEGORY_WORDS[:, : Filter.categories].ravel().tolist()),
    steps=2000,
)

# name: (what `toy list` says, how to make it)
SHIPPED: dict[str, tuple[str, Callable[[], Made]]] = {
    "motif": ("induction heads", partial(trained, "motif", recipe="shipped", snapshots=14)),
    "motif-1layer": (
        "the control: one layer cannot do it",
        partial(trained, "motif", recipe="shipped", snapshots=14, layers=1),
    ),
    "motif-handmade": ("an induction circuit written by hand", handmade_induction),
    "first-unique": (
        "positive and negative paths",
        partial(trained, "first-unique", recipe="shipped"),
    ),
    "addition": (
        "digit sums and cascading carries",
        partial(trained, "addition", recipe="shipped"),
    ),
    "filter": ("filter heads", partial(trained, "filter", recipe="shipped")),
    "filter-1layer": (
        "the control: one layer has a shortcut",
        partial(trained, "filter", layers=1),
    ),
    "filter-unmixed": (
        "the control: languages never mixed",
        partial(trained, "filter", mixed=False),
    ),
    "filter-eager": (
        "eager with the question first, induced by a mask",
        partial(trained, "filter", **EAGER),
    ),
    "statements": (
        "a head that finds false claims",
        partial(trained, "statements", recipe="shipped"),
    ),
    "filter-handmade": ("a filter circuit written by hand", handmade_filter),
}


def rebuild(name: str) -> None:
    note, make = SHIPPED[name]
    model, task, snapshots = make()
    model.about["note"] = note
    path = CHECKPOINTS / f"{name}.safetensors"
    save(model, path, task, replace=True)
    shutil.rmtree(path.with_suffix(SNAPSHOTS), ignore_errors=True)
    for step, snapshot in snapshots.items():
        save(snapshot, snapshot_path(path, step))


if __name__ == "__main__":
    for name in [choose("model", given, SHIPPED) for given in sys.argv[1:]] or SHIPPED:
        rebuild(name)
