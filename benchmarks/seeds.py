"""Each default recipe on many seeds: `python benchmarks/seeds.py FIRST LAST [TASK ...]`.

One run per core, each on one thread. Accuracy is measured on 100,000 fresh examples.
"""

import multiprocessing
import statistics
import sys

import torch

import toy
from toy.result import Table, percent
from toy.show.terminal import show


def one(job):
    torch.set_num_threads(1)
    run = toy.train(job[0], seed=job[1])
    result = toy.accuracy(run.model, run.task, examples=100_000)
    reached = {"overall": result.accuracy, **result.slices}
    scores = {name: (reached[name], goal) for name, goal in run.task.goals.items()}
    if job[0] == "motif":
        heads = toy.heads(run.model, run.task)
        for name, goal in (("previous_token", 0.85), ("induction", 0.65)):
            scores[name] = heads.score(heads.best(name), name), goal
    scores["whole sequences"] = result.sequence_accuracy, 0
    print(
        *job,
        f"{run.seconds:.0f} s",
        {name: round(own, 5) for name, (own, _) in scores.items()},
        flush=True,
    )
    return scores


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]), int(sys.argv[2]) + 1)
    tasks, rows = sys.argv[3:] or ["motif", "first-unique", "addition", "filter"], []
    with multiprocessing.get_context("spawn").Pool() as pool:
        results = pool.map(one, [(task, seed) for task in tasks for seed in seeds], chunksize=1)
    for index, task in enumerate(tasks):
        runs = results[index * len(seeds) :][: len(seeds)]
        for name, (_, goal) in runs[0].items():
            values = [run[name][0] for run in runs]
            failed = [str(seed) for seed, value in zip(seeds, values, strict=True) if value < goal]
            shares = [
                percent(share, 2)
                for share in (goal or None, statistics.median(values), min(values))
            ]
            rows.append([task, name, *shares, " ".join(failed) or "none"])
    show([Table(["task", "measure", "goal", "median", "worst", "seeds that missed"], rows)])
