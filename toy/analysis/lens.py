"""What would the model answer if it stopped after each layer?"""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from toy.analysis.data import Data
from toy.model.transformer import Transformer
from toy.result import HIDDEN, Bars, Block, Figure, Heatmap, Result, Table, percent
from toy.tasks.task import Task
from toy.training.evaluate import Tally


@dataclass(repr=False)
class Lens(Result):
    source: str
    accuracy: dict[str, float]
    loss: dict[str, float]
    tokens: list[str] | None = None
    logits: dict[str, Tensor] | None = None  # stage: [pos, vocab]
    predictions: dict[str, list[str]] | None = None
    by_position: Heatmap | None = field(default=None, metadata=HIDDEN)

    def describe(self) -> list[Block]:
        rows = [[stage, percent(share), self.loss[stage]] for stage, share in self.accuracy.items()]
        bars = Bars(
            "Accuracy of the lens",
            list(self.accuracy),
            {"": list(self.accuracy.values())},
            percent=True,
        )
        blocks: list[Block] = [
            "The stream after each layer, passed through the final LayerNorm and the "
            f"unembedding, on {self.source}.",
            Table(["after", "accuracy", "loss"], rows),
        ]
        if self.tokens and self.predictions:
            guesses = list(zip(self.tokens, *self.predictions.values(), strict=True))
            blocks.append(Table(["token", *self.predictions], guesses))
        return [*blocks, Figure([self.by_position or bars])]


def lens(
    model: Transformer,
    task: Task | None = None,
    *,
    input: str | None = None,
    examples: int = 1000,
    seed: int = 0,
) -> Lens:
    """The logit lens. LayerNorm's scale is computed afresh at each layer."""
    data, vocab = Data(model, task, examples, seed, input), model.config.output_vocab
    stages = ["embed", *(f"layer {layer}" for layer in range(model.config.n_layers))]
    tallies = {stage: Tally() for stage in stages}
    for batch in data.chunks():
        trace = model.run(batch.tokens)
        logits = {stage: model.unembed(trace[f"{i}.resid"]) for i, stage in enumerate(stages)}
        for stage, tally in tallies.items():
            tally.add(batch, logits[stage][batch.scored])
    result = Lens(
        data.source,
        {stage: tally.accuracy for stage, tally in tallies.items()},
        {stage: tally.losses["overall"] for stage, tally in tallies.items()},
    )
    if (words := data.words) is not None:
        result.tokens, result.logits = words, {stage: own[0] for stage, own in logits.items()}
        result.predictions = {s: [vocab[t] for t in own[0].argmax(-1)] for s, own in logits.items()}
        answers = batch.answers[:, None].to(trace.logits.device)
        chances = [
            own[batch.scored].softmax(-1).gather(1, answers)[:, 0] for own in logits.values()
        ]
        result.by_position = Heatmap(
            "Probability of the answer",
            torch.stack(chances).tolist(),
            stages,
            data.answer_labels,
            "token → answer",
            signed=False,
            limit=1,
        )
    return result
