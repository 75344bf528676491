"""Measuring a model in training: for its curve, to decide when it is done, and at its end.

The three use different examples, so the final accuracy has had no say in when training stopped.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from toy.model.transformer import Transformer
from toy.tasks.batch import Batch
from toy.tasks.examples import Split, generator
from toy.tasks.function import FunctionTask
from toy.tasks.holdout import hashes, is_test
from toy.tasks.task import Task
from toy.training.evaluate import Tally, tally_of

CURVE_TOKENS = 5_000  # at each point of the learning curve
FINAL_TOKENS = 120_000
ROUND_TOKENS, ROUNDS = 12_000, 10  # to confirm the goal; clear cases take one round
CURVE_SEED, FINAL_SEED, CONFIRMING_SEED, RARE_SEED = range(4)
SAFETY = 3.0  # standard errors between the goal and an accuracy that counts as reaching it
LOPSIDED = 0.9  # where one answer is this common, the goal says little about the others
RARE_GOAL = 0.98  # on each answer of a function that has few, some of them rare
MAX_ANSWERS = 12  # reported one by one
ANSWER, TRAIN, TEST = "\0answer ", "\0train", "\0test"  # slices that no task would name


def count_for(task: Task, tokens: int) -> int:
    return max(32, round(tokens // task.n_ctx, -2))


def sample(model: Transformer, task: Task, tokens: int, seed: int) -> list[Batch]:
    size = model.config.chunk_size(task.n_ctx)
    return list(task.sample_chunks(count_for(task, tokens), size, seed, Split.MONITORING))


def measure(model: Transformer, task: Task, tokens: int, seed: int) -> dict[str, Any]:
    return metrics_of(model, task, sample(model, task, tokens, seed))


@torch.no_grad()
def metrics_of(
    model: Transformer, task: Task, batches: list[Batch], test_share: float = 0.0
) -> dict[str, Any]:
    if test_share:
        batches = [with_split(batch, test_share) for batch in batches]
    tally = tally_of(model, batches)
    slices = {name: share for name, share in tally.slices.items() if not name.startswith("\0")}
    metrics = {
        "examples": sum(map(len, batches)),
        "loss": tally.losses["overall"],
        "accuracy": tally.accuracy,
        "sequence_accuracy": tally.sequence_accuracy,
        "slices": slices,
        "slice_losses": {name: tally.losses[name] for name in slices},
    }
    if test_share:
        for name, part in (("train", TRAIN), ("test", TEST)):
            metrics[f"{name}_accuracy"] = tally.slices.get(part)
            metrics[f"{name}_loss"] = tally.losses.get(part)
    if answers := {k[len(ANSWER) :]: v for k, v in tally.slices.items() if k.startswith(ANSWER)}:
        metrics["answers"] = dict(sorted(answers.items()))
    return metrics | {"majority": tally.majority}


def with_split(batch: Batch, test_share: float) -> Batch:
    test = torch.as_tensor(is_test(batch.tokens.numpy(), test_share))[:, None]
    return replace(
        batch, slices=batch.slices | {TRAIN: batch.scored & ~test, TEST: batch.scored & test}
    )


def with_answers(batch: Batch, task: Task, answers: Iterable[int]) -> Batch:
    """The batch, with a slice for each of these answers."""
    slices = {
        ANSWER + task.output_vocab[answer]: batch.scored & (batch.targets == answer)
        for answer in answers
    }
    return replace(batch, slices=batch.slices | slices)


def shortfall(reached: Mapping[str, float], goals: Mapping[str, float]) -> float:
    """How far below its goal the worst accuracy is. Negative if all are above."""
    return max(goal - reached.get(name, 1.0) for name, goal in goals.items())


def accuracies_in(metrics: Mapping[str, Any]) -> dict[str, float]:
    return {"overall": metrics.get("accuracy", 1.0), **metrics.get("slices", {})}


class Monitor:
    """The examples that one run is measured on."""

    def __init__(self, model: Transformer, task: Task, test_share: float) -> None:
        self.task, self.test_share = task, test_share
        self.chunk = model.config.chunk_size(task.n_ctx)
        self.curve = sample(model, task, CURVE_TOKENS, CURVE_SEED)
        self.final = sample(model, task, FINAL_TOKENS, FINAL_SEED)
        self.goals = dict(task.goals or Task.goals)
        self.rare_goals: dict[str, float] = {}
        self.rare: list[Batch] = []

        counts = torch.cat([batch.answers for batch in self.final]).bincount()
        self.answers = counts.nonzero()[:, 0].tolist()
        majority = float(counts.max() / counts.sum())
        self.aims = dict(self.goals)  # what stopping asks for
        if majority > LOPSIDED:
            self.aims["overall"] = max(self.goals.get("overall", 0), 1 - (1 - majority) / 10)
        if isinstance(task, FunctionTask) and task.rare and task.rare.share >= 0.1:
            self.watch_rare_answers(task)

    def watch_rare_answers(self, task: FunctionTask) -> None:
        """Uniform inputs hold too few of them to tell, so these are drawn as in training."""
        rng = generator(Split.MONITORING, RARE_SEED)
        batch = task.batch(task.generate_training(count_for(task, 4 * CURVE_TOKENS), rng))
        batch = with_answers(batch, task, batch.answers.unique().tolist())
        self.rare = list(batch.chunks(self.chunk))
        self.rare_goals = dict.fromkeys(batch.slices, 1 - (1 - RARE_GOAL) / 4)

    def point(self, model: Transformer) -> dict[str, Any]:
        """One entry of the learning curve."""
        metrics = metrics_of(model, self.task, self.curve, self.test_share)
        del metrics["majority"]
        return metrics

    @torch.no_grad()
    def gap(self, model: Transformer, point: Mapping[str, Any], reach: float) -> float:
        """How far the model is from being done, in accuracy. Past `reach`, at least so far."""
        gap = shortfall(accuracies_in(point), self.aims)
        if self.rare and gap <= reach:
            gap = max(gap, shortfall(tally_of(model, self.rare).accuracies, self.rare_goals))
        return gap

    @torch.no_grad()
    def confirm(self, model: Transformer, step: int) -> tuple[bool, Tally]:
        """Whether the goals are safely met, on as many fresh examples as it takes to tell."""
        tally = Tally()
        for batches in self.rounds(step):
            for batch in batches:
                tally.add(batch, batch.pick(model(batch.tokens, batch.at)))
            margins = [self.margin(tally, name) for name in self.aims if tally.counts[name]]
            if abs(min(margins, default=math.inf)) >= SAFETY:
                break
        flawless = tally.accuracy == 1
        safe = flawless or min(margins, default=math.inf) >= SAFETY
        if safe and self.rare:
            safe = shortfall(tally_of(model, self.rare).accuracies, self.rare_goals) <= 0
        return safe, tally

    @torch.no_grad()
    def shortfall(self, model: Transformer, tally: Tally) -> float:
        """How far a cooled model is below the task's goals, with no margin for safety."""
        gap = shortfall(tally.accuracies, self.goals)
        if self.rare:
            reached = tally_of(model, self.rare).accuracies
            gap = max(gap, shortfall(reached, dict.fromkeys(self.rare_goals, RARE_GOAL)))
        return gap

    def margin(self, tally: Tally, name: str) -> float:
        """By how many standard errors the mistakes are fewer than the goal allows."""
        mistakes = tally.counts[name] - tally.right[name]
        allowed = (1 - self.aims[name]) * tally.counts[name]
        # One hard sequence holds several mistakes, which multiplies the variance of their number.
        cluster = tally.squared_mistakes / max(1, tally.counts["overall"] - tally.right["overall"])
        return (allowed - mistakes) / math.sqrt((mistakes + 1) * max(1, cluster))

    def rounds(self, step: int) -> Iterator[Iterator[Batch]]:
        rng = generator(Split.MONITORING, CONFIRMING_SEED, step)
        for _ in range(ROUNDS):
            examples = self.task.generate(count_for(self.task, ROUND_TOKENS), rng)
            yield self.task.batch(examples).chunks(self.chunk)

    def final_inputs(self) -> np.ndarray:
        return np.concatenate([hashes(batch.tokens.numpy()) for batch in self.final])

    def final_metrics(self, model: Transformer) -> dict[str, Any]:
        batches = self.final
        if self.task.is_own and len(self.answers) <= MAX_ANSWERS:
            batches = [with_answers(batch, self.task, self.answers) for batch in batches]
        return metrics_of(model, self.task, batches, self.test_share)
