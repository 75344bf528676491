"""What does the model say about this input?"""

from dataclasses import dataclass

from toy.analysis.data import Data
from toy.model.transformer import Transformer
from toy.result import Block, Figure, Heatmap, Result, Table
from toy.tasks.task import Task


@dataclass(repr=False)
class Prediction(Result):
    tokens: list[str]
    predictions: list[str]
    probabilities: list[float]
    answers: list[str | None]  # None where nothing is scored

    def describe(self) -> list[Block]:
        scored = [i for i, answer in enumerate(self.answers) if answer is not None]
        shown = scored or range(len(self.tokens))
        rows = [
            [i, self.tokens[i], self.predictions[i], self.probabilities[i], self.answers[i]]
            for i in shown
        ]
        labels = [f"{self.tokens[i]} → {self.predictions[i]}" for i in shown]
        values = [[self.probabilities[i] for i in shown]]
        chart = Heatmap(
            "Probability of each prediction", values, [""], labels, signed=False, limit=1
        )
        return [
            f"Input: {' '.join(self.tokens)}",
            Table(["position", "token", "predicted", "probability", "right answer"], rows),
            Figure([chart]),
        ]


def predict(model: Transformer, task: Task | None = None, *, input: str) -> Prediction:
    """The model's prediction at each position of a typed input."""
    data = Data(model, task, 1, input=input)
    probabilities, best = model(data.typed.tokens)[0].softmax(-1).max(-1)
    return Prediction(
        tokens=data.words or [],
        predictions=[model.config.output_vocab[token] for token in best.tolist()],
        probabilities=probabilities.tolist(),
        answers=data.truth(data.typed.tokens[0].tolist()),
    )
