"""How often is the model right, on which slices, and where is it most wrong?"""

import math
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.data import Data
from toy.analysis.predict import Prediction, predict
from toy.analysis.statistics import wilson
from toy.model.transformer import Transformer
from toy.result import Bars, Block, Figure, Result, Table, percent
from toy.tasks.batch import Batch
from toy.tasks.task import Task
from toy.training.evaluate import Tally, evaluate, scored_logits

MISTAKES = 5


@dataclass(frozen=True)
class Mistake:
    context: str  # the input up to the position
    position: int
    answer: str
    predicted: str
    probability: float  # that the model gave the right answer


@dataclass(repr=False)
class Accuracy(Result):
    source: str
    prediction: Prediction | None  # of a typed input
    accuracy: float = math.nan  # if that input has no right answer
    interval: tuple[float, float] = (math.nan, math.nan)
    sequence_accuracy: float = math.nan
    loss: float = math.nan
    slices: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    held_out: dict[str, float] = field(default_factory=dict)
    mistakes: list[Mistake] = field(default_factory=list)

    def describe(self) -> list[Block]:
        predicted = self.prediction.describe() if self.prediction else []
        if math.isnan(self.accuracy):
            return [*predicted, "No right answer is known, so there is no accuracy."]
        shares = {"overall": self.accuracy, **self.slices}
        shares |= {f"held out: {name}": share for name, share in self.held_out.items()}
        chart = Bars("Accuracy by slice", list(shares), {"": list(shares.values())}, percent=True)
        blocks: list[Block] = [
            *predicted,
            f"On {self.source}, {percent(self.accuracy, 3)} of scored tokens are right, and "
            f"{percent(self.sequence_accuracy, 3)} of whole sequences. Loss {self.loss:.4f}.",
            Table(
                ["slice", "accuracy", "tokens"],
                [
                    [name, percent(share, 3), self.counts.get(name)]
                    for name, share in shares.items()
                ],
            ),
            Figure([chart]),
        ]
        if self.mistakes:
            columns = ["worst mistakes", "answer", "predicted", "p(answer)"]
            rows = [[m.context, m.answer, m.predicted, m.probability] for m in self.mistakes]
            blocks.append(Table(columns, rows))
        return blocks


def accuracy(
    model: Transformer,
    task: Task | None = None,
    *,
    input: str | None = None,
    examples: int = 10_000,
    seed: int = 0,
) -> Accuracy:
    """Accuracy by slice, and the worst mistakes. An input with no answer is only predicted."""
    data = Data(model, task, examples, seed, input)
    prediction = None if input is None else predict(model, task, input=input)
    if prediction and not any(prediction.answers):
        return Accuracy(data.subject, prediction)
    task, tally = data.require_task(), Tally()
    mistakes: list[Mistake] = []
    for batch in data.chunks():
        logits = scored_logits(model, batch).cpu()
        tally.add(batch, logits)
        mistakes += worst_mistakes(task, batch, logits)
        mistakes = sorted(mistakes, key=lambda mistake: mistake.probability)[:MISTAKES]

    variants = task.held_out() if input is None else {}
    return Accuracy(
        source=data.subject,
        prediction=prediction,
        accuracy=tally.accuracy,
        interval=wilson(tally.right["overall"], tally.counts["overall"]),
        sequence_accuracy=tally.sequence_accuracy,
        loss=tally.losses["overall"],
        slices=tally.slices,
        counts=dict(tally.counts),
        held_out={
            name: evaluate(model, variant, max(1, examples // 5), seed).accuracy
            for name, variant in variants.items()
        },
        mistakes=mistakes,
    )


def worst_mistakes(
    task: Task, batch: Batch, logits: Float[Tensor, "scored vocab"]
) -> list[Mistake]:
    """The wrong predictions that gave the right answer least probability."""
    predictions, vocab = logits.argmax(-1), task.output_vocab
    wrong = (predictions != batch.answers).nonzero()[:, 0]
    chances = logits[wrong].softmax(-1)[torch.arange(len(wrong)), batch.answers[wrong]]
    mistakes, worst = [], chances.argsort()[:MISTAKES]
    for index, chance in zip(wrong[worst].tolist(), chances[worst].tolist(), strict=True):
        row, position = batch.scored.nonzero()[index].tolist()
        context = task.decode(batch.tokens[row, : position + 1])
        answer, predicted = vocab[int(batch.answers[index])], vocab[int(predictions[index])]
        mistakes.append(Mistake(context, position, answer, predicted, chance))
    return mistakes
