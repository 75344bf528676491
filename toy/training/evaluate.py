"""Accuracy and loss, summed over batches."""

from collections import Counter
from collections.abc import Iterable

import torch
from jaxtyping import Float
from torch import Tensor

from toy.measures import is_right, log_probs, loss
from toy.model.transformer import Transformer
from toy.tasks.batch import Batch
from toy.tasks.examples import Split
from toy.tasks.task import Task


class Tally:
    """Running totals over scored tokens: "overall", and for each slice."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.right: Counter[str] = Counter()
        self.answers: Counter[int] = Counter()
        self.nats: dict[str, float] = {}
        self.sequences = self.right_sequences = 0
        self.squared_mistakes = 0  # each sequence's number of mistakes, squared

    def add(self, batch: Batch, logits: Float[Tensor, "scored vocab"]) -> None:
        logits = logits.cpu()
        predicted = log_probs(logits)
        right, losses = is_right(predicted, batch.answers), loss(predicted, batch.answers)
        answers, times = batch.answers.unique(return_counts=True)
        self.answers.update(dict(zip(answers.tolist(), times.tolist(), strict=True)))
        names = ["overall", *batch.slices]
        members = torch.stack([batch.scored, *batch.slices.values()])[:, batch.scored].double()
        totals = members @ torch.stack([torch.ones_like(losses), right, losses], 1).double()
        for name, (count, hits, nats) in zip(names, totals.tolist(), strict=True):
            self.counts[name] += round(count)
            self.right[name] += round(hits)
            self.nats[name] = self.nats.get(name, 0.0) + nats
        asked = int(batch.scored.any(1).sum())
        self.sequences += asked
        mistakes = batch.scored.nonzero()[~right, 0].unique(return_counts=True)[1]
        self.right_sequences += asked - len(mistakes)
        self.squared_mistakes += int(mistakes.square().sum())

    @property
    def accuracies(self) -> dict[str, float]:
        return {name: self.right[name] / count for name, count in self.counts.items() if count}

    @property
    def losses(self) -> dict[str, float]:
        return {name: self.nats[name] / count for name, count in self.counts.items() if count}

    @property
    def accuracy(self) -> float:
        return self.accuracies["overall"]

    @property
    def majority(self) -> float:
        """The accuracy of always giving the commonest answer."""
        return max(self.answers.values()) / self.answers.total()

    @property
    def slices(self) -> dict[str, float]:
        return {name: value for name, value in self.accuracies.items() if name != "overall"}

    @property
    def sequence_accuracy(self) -> float:
        return self.right_sequences / self.sequences


@torch.no_grad()
def evaluate(
    model: Transformer, task: Task, examples: int, seed: int = 0, split: Split = Split.EVALUATION
) -> Tally:
    size = model.config.chunk_size(task.n_ctx)
    return tally_of(model, task.sample_chunks(examples, size, seed, split))


def tally_of(model: Transformer, batches: Iterable[Batch]) -> Tally:
    tally = Tally()
    for batch in batches:
        tally.add(batch, batch.pick(model(batch.tokens, batch.at)))
    return tally
