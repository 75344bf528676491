"""A model's own answers, against which a guess at its workings, or a change to it, is scored."""

from collections.abc import Iterator
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from toy.analysis.quantities import Quantity, first_answer, quantities
from toy.analysis.single_answers import joined
from toy.analysis.sources import Source
from toy.intervene.edits import ablate
from toy.intervene.rerun import Rerun
from toy.measures import Logits, is_right
from toy.model.activations import Edit
from toy.model.sites import Site
from toy.model.trace import Trace
from toy.model.transformer import Transformer

LOPSIDED = 0.6  # with an answer this common, a plain share of answers says little
FEWEST_UNUSUAL = 10  # answers; fewer cannot carry half of the weight


class OwnAnswers:
    """All of a source's examples at once, so it is for a few thousand."""

    def __init__(self, source: Source) -> None:
        self.model, self.task = source.model, source.require_task()
        self.batch = joined(tuple(source.chunks()))
        self.run = Rerun(self.model, self.batch)

    @cached_property
    def answers(self) -> Int[Tensor, " scored"]:
        return self.run.logits.argmax(-1)

    @cached_property
    def usual(self) -> int:
        return int(self.answers.mode().values)

    @property
    def has_variety(self) -> bool:
        return int((self.answers != self.usual).sum()) >= FEWEST_UNUSUAL

    @property
    def is_lopsided(self) -> bool:
        return self.has_variety and float((self.answers == self.usual).float().mean()) > LOPSIDED

    @cached_property
    def weights(self) -> Float[Tensor, " scored"]:
        return self.weights_of(self.answers)

    def weights_of(self, answers: Int[Tensor, " row"]) -> Float[Tensor, " row"]:
        """If lopsided, the usual answer counts for half, and all the others for half."""
        if not self.is_lopsided:
            return torch.ones(len(answers)) / len(answers)
        is_usual = answers == self.usual
        return 0.5 / torch.where(is_usual, is_usual.sum(), (~is_usual).sum())

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        return {found.name: found for found in quantities(self.model.config, self.batch)}

    def everywhere(self, site: str) -> Tensor:
        """An activation at every position, though `run` has the last layer only at some."""
        if not self.run.trace.is_narrowed(Site.parse(site, self.model.config)):
            return self.run.trace[site]
        return torch.cat([trace[site] for trace in self.whole_traces()])

    def whole_traces(self, *edits: Edit) -> Iterator[Trace]:
        """Of a few examples at a time, to spare memory."""
        tokens = self.batch.tokens
        for chunk in tokens.split(self.model.config.chunk_size(tokens.shape[1])):
            yield self.model.run(chunk, *edits)

    def share(self, hits: Bool[Tensor, " scored"]) -> float:
        return 1 - float(self.weights[~hits].sum())

    def agreement(self, logits: Logits) -> float:
        return self.share(is_right(logits, self.answers))

    def kept(self, *edits: Edit) -> float:
        """The share of the answers that stay under `edits`."""
        return self.agreement(self.run.edited(*edits))

    def kept_when_averaged(self, site: str, over: OwnAnswers) -> float:
        """The same, if `site` holds on every input its mean for that position."""
        values = over.everywhere(site).movedim(-2, -1)
        present = over.batch.present.view(len(values), *[1] * (values.ndim - 2), -1)
        mean = (values * present).sum(0) / present.sum(0).clamp(min=1)
        traces = self.whole_traces(ablate(site, mean.movedim(-1, -2)))
        return self.agreement(torch.cat([trace.logits for trace in traces])[self.batch.scored])

    def kept_by(self, model: Transformer, tokens: Int[Tensor, "batch pos"] | None = None) -> float:
        """The same, for another model or other tokens."""
        return self.agreement(Rerun(model, self.batch, tokens).logits)


def kept_when_shuffled(answers: OwnAnswers, seed: int) -> tuple[int, int, float] | None:
    """The first and last position that varies before any answer, and the answers that stay if
    such tokens change places. None unless all examples start to answer at one position."""
    tokens, first = answers.batch.tokens, first_answer(answers.batch)
    if first is None:
        return None
    places = (tokens != tokens[:1]).any(0)[: first + 1].nonzero()[:, 0]
    if len(places) < 2 or places[-1] < first - 1:
        return None
    rng, shuffled = torch.Generator().manual_seed(seed), tokens.clone()
    order = torch.rand(len(tokens), len(places), generator=rng).argsort(1)
    is_unmoved = (order == torch.arange(len(places))).all(1, keepdim=True)
    order = torch.where(is_unmoved, order.flip(1), order)
    shuffled[:, places] = tokens[:, places].gather(1, order)
    return int(places[0]), int(places[-1]), answers.kept_by(answers.model, shuffled)
