"""The filter-head experiments on freshly trained models, failures included.

python benchmarks/filter_seeds.py [FIRST LAST]
"""

import multiprocessing
import statistics
import sys

import torch

from toy.analysis.filtering.false_claims import false_claims
from toy.analysis.filtering.locate import knockout, locate
from toy.analysis.filtering.portability import portability
from toy.analysis.filtering.queries import classifier, key_swap, summed
from toy.analysis.filtering.strategy import strategy
from toy.result import Table
from toy.show.terminal import show
from toy.training.loop import train


def experiments(seed: int) -> dict[str, float]:
    torch.set_num_threads(1)
    run = train("filter", seed=seed)
    model, task = run.model, run.task
    heads = locate(model, task).heads
    after, before = strategy(model, task, examples=512, located={"after": heads}).orders.values()
    numbers = {
        "accuracy, worst question": min(run.metrics["slices"][name] for name in task.own_questions),
        "heads located": len(heads),
        "causality": after.causality.value,
        "Δlogit": after.causality.delta_logit or 0.0,
        "accuracy without them": knockout(model, task, heads).value,
    }
    for across in ("languages", "formats"):
        if crossing := portability(model, task, heads, across=across).crossing:
            numbers[f"across {across}"] = crossing.value
    for name, test in {
        "key swap": key_swap,
        "two predicates": summed,
        "classifier": classifier,
    }.items():
        numbers[name] = test(model, task, heads).value
    numbers["question first: causality"] = before.causality.value
    numbers["question first: follows flags"] = before.flag_following.value

    run = train("filter", recipe="eager", seed=seed)
    before = strategy(run.model, run.task, examples=512).orders["before"]
    numbers["eager recipe: causality"] = max(
        before.causality.value, before.causality_later_heads.value
    )
    numbers["eager recipe: follows flags"] = before.flag_following.value
    run = train("statements", seed=seed)
    numbers["unseen false claims found"] = (
        false_claims(run.model, run.task).finds.conditions["unseen false claims"].value
    )
    return numbers


def repeat(seeds: range) -> Table:
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.map(experiments, seeds, chunksize=1)
    rows = [
        [name, *(own[name] for own in results), statistics.median(own[name] for own in results)]
        for name in results[0]
    ]
    return Table(["", *(f"seed {seed}" for seed in seeds), "median"], rows)


if __name__ == "__main__":
    first, last = map(int, sys.argv[1:] or (100, 104))
    show([repeat(range(first, last + 1))])
