"""Whether what a lesson says holds on each seed: `python benchmarks/lessons.py 2 [SEEDS]`.

It runs the solution of lesson 2, 3 or 9, which train models, with SEED = 0, 1, ….
"""

import ast
import contextlib
import io
import json
import sys
from bisect import bisect_left
from collections import defaultdict

import numpy as np
import torch

from toy.lessons.exercise import Verdict
from toy.lessons.notebooks import NOTEBOOKS, cell_texts
from toy.tasks.motif import Motif


def run(lesson, seed):
    """The notebook's variables, and the value that each cell shows."""
    path = next(NOTEBOOKS.glob(f"solutions/{lesson}-*.ipynb"))
    variables, shown = {"__name__": "lesson"}, []
    for cell in cell_texts(json.loads(path.read_bytes()), "code"):
        *statements, last = ast.parse(cell.replace("SEED = 0", f"SEED = {seed}")).body
        if isinstance(last, ast.Expr):
            last = ast.parse(f"shown.append({ast.unparse(last)})").body[0]
        code = compile(ast.Module([*statements, last], []), path.name, "exec")
        variables["shown"] = shown
        with contextlib.redirect_stdout(io.StringIO()):
            exec(code, variables)
    return variables, shown


def shortcut(lesson, shown):
    fixed, one, two = (lesson[name] for name in ("run", "one", "two"))
    texts = {period: Motif(period=period).sample(200).tokens for period in range(3, 21)}
    accuracy = {p: lesson["copy_accuracy"](fixed.model, text, p) for p, text in texts.items()}
    best = {
        role: max((c for name, c in lesson["curves"].items() if role in name), key=lambda c: c[-1])
        for role in ("previous token", "induction")
    }

    def snapshot_at(share, curve):
        """The first snapshot at which a curve has made that share of its rise."""
        return next(i for i, x in enumerate(curve) if x > curve[0] + share * (curve[-1] - curve[0]))

    steps = list(two.snapshots)
    steepest = {int(np.argmax(np.diff(curve) / np.diff(steps))) for curve in best.values()}
    ceiling = max(entry["accuracy"] for entry in one.history)
    breakaway = next(entry["step"] for entry in two.history if entry["accuracy"] > ceiling)
    ends = [snapshot_at(0.9, curve) for curve in best.values()]
    return {
        "one layer is all but perfect": fixed.metrics["accuracy"] > 0.99,
        "4 and 8 work next best": set(sorted(accuracy, key=accuracy.get)[-3:]) == {4, 8, 16},
        "the peak is 15 back": any("looking 15 back" in str(value) for value in shown),
        "two layers break away": two.metrics["accuracy"] > 0.9 > 0.7 > one.metrics["accuracy"],
        "both halves form": all(curve[-1] > 0.4 for curve in best.values()),
        "both are steepest within a snapshot of the breakaway": all(
            abs(index + 1 - bisect_left(steps, breakaway)) <= 1 for index in steepest
        ),
        "the previous-token head sharpens last": ends[0] > ends[1],
    }


def heads(lesson, shown):
    model, batch, names = lesson["model"], lesson["batch"], lesson["heads"]
    trace = model.run(batch.tokens)
    previous = max(names, key=lambda h: lesson["previous_token_score"](trace[f"{h}.pattern"]))
    zero, resample = (
        dict(zip(names, lesson["table"][b], strict=True)) for b in ("zero", "resample")
    )
    later = model.config.heads_of(1)

    def breaks(group):
        return lesson["ablated_accuracy"](model, batch, group, torch.zeros_like) < 0.5

    minimal = lesson["minimal_sets"](names, breaks)
    return {
        "the previous-token head is in layer 0": previous.startswith("0."),
        "losing it is a disaster": zero[previous] < 0.5,
        "one head of layer 1 can go": max(zero[head] for head in later) > 0.8,
        "resampling hurts more": min(map(resample.get, later)) < min(map(zero.get, later)),
        "it is a minimal set": {previous} in minimal,
        "layer 1 together is a minimal set": set(later) in minimal,
    }


def own_task(lesson, shown):
    config, program = lesson["model"].config, lesson["found"].program
    audit = next(value for value in shown if hasattr(value, "baselines"))
    ranks = any(term.key == "token" and term.query is None for term in program.terms)
    differing = lesson["everything"][lesson["differ"], :5]
    by_embedding = [shown[-1].moved("embed", position) for position in range(5)]
    return {
        "order does not matter": audit.baselines["order_blind"].accuracy > 0.99,
        "one head is enough": (config.n_layers, config.n_heads) == (1, 1),
        "it ranks the digits": ranks,
        "the program fails on under 2%": len(differing) < 2000,
        "the head moves the answer at =": shown[-1].moved("0.0.out", "predicting position") > 0.9,
        "the five embeddings share the answers": max(by_embedding) < 0.5 < 0.9 < sum(by_embedding),
    }


if __name__ == "__main__":
    number, seeds = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 20
    failures = defaultdict(list)
    for seed in range(seeds):
        lesson, shown = run(number, seed)
        claims = {2: shortcut, 3: heads, 9: own_task}[number](lesson, shown)
        claims["every check passes"] = all(x for x in shown if isinstance(x, Verdict))
        for claim, holds in claims.items():
            failures[claim] += [seed] * (not holds)
    for claim, failed in failures.items():
        print(f"{seeds - len(failed):3} of {seeds}  {claim}", f"(not {failed})" * bool(failed))
