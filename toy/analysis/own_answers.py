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
from toy.model.activations import Activations
from toy.model.sites import Site
from toy.model.transformer import Stream, Transformer
from toy.tasks.batch import Batch

LOPSIDED = 0.6  # with an answer this common, a plain share of answers says little
FEWEST_UNUSUAL = 10  # answers; fewer cannot carry half of the weight


class OwnAnswers:
    """For a few thousand examples. Of their run it keeps only the streams, to spare memory."""

    def __init__(self, source: Source) -> None:
        self.model, self.task = source.model, source.require_task()
        self.batch = joined(tuple(source.chunks()))
        self.size = self.model.config.chunk_size(source.length)
        self.chunks = list(self.batch.chunks(self.size))
        sites = [f"{layer}.resid" for layer in range(self.model.config.n_layers)]
        runs = (Rerun(self.model, chunk) for chunk in self.chunks)
        by_chunk = [[run.logits, *(run.trace[site] for site in sites)] for run in runs]
        logits, *self.streams = map(torch.cat, zip(*by_chunk, strict=True))
        self.answers: Int[Tensor, " scored"] = logits.argmax(-1)
        self._latest: dict[Site, Tensor] = {}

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

    def everywhere(self, name: str) -> Tensor:
        """An activation within a layer. Asking for its other heads next costs nothing."""
        site = Site.parse(name, self.model.config)
        whole, layer = site.of_all_heads, site.layer
        if whole not in self._latest:
            self._latest, parts = {}, []
            for chunk, resid in self.in_chunks(self.streams[layer]):
                run = Activations(self.model, chunk.tokens)
                self.model.blocks[layer](resid, run.layout(layer), run.tap(layer))
                parts.append(run[whole])
            self._latest = {whole: torch.cat(parts)}
        return self._latest[whole] if site.head is None else self._latest[whole][:, site.head]

    def at_scored(self, name: str) -> Float[Tensor, "scored dim"]:
        """One head's activation where an answer is due."""
        return self.everywhere(name)[self.batch.scored]

    def in_chunks(self, stream: Stream) -> Iterator[tuple[Batch, Stream]]:
        return zip(self.chunks, stream.split(self.size), strict=True)

    def share(self, hits: Bool[Tensor, " scored"]) -> float:
        return 1 - float(self.weights[~hits].sum())

    def agreement(self, logits: Logits) -> float:
        return self.share(is_right(logits, self.answers))

    def kept(self, site: str, value: Tensor | str) -> float:
        """The share of the answers that stay if `site` holds `value` on every input."""
        layer, logits = Site.parse(site, self.model.config).layer, []
        for chunk, resid in self.in_chunks(self.streams[layer]):
            run = Activations(self.model, chunk.tokens, [ablate(site, value)])
            final = self.model.through_layers(resid, run, layer)
            logits.append(self.model.unembed(final[chunk.scored]))
        return self.agreement(torch.cat(logits))

    def kept_with_stream(self, layer: int, stream: Stream) -> float:
        """The same, if `stream` is what enters `layer`."""
        logits = []
        for chunk, resid in self.in_chunks(stream):
            run = Activations(self.model, chunk.tokens, at=chunk.at)
            final = self.model.through_layers(resid, run, layer)
            logits.append(self.model.unembed(chunk.pick(final)))
        return self.agreement(torch.cat(logits))

    def kept_when_averaged(self, site: str, over: OwnAnswers) -> float:
        """The same, if `site` holds on every input its mean for that position."""
        values = over.everywhere(site).movedim(-2, -1)
        present = over.batch.present.view(len(values), *[1] * (values.ndim - 2), -1)
        mean = (values * present).sum(0) / present.sum(0).clamp(min=1)
        return self.kept(site, mean.movedim(-1, -2))

    def kept_by(self, model: Transformer, tokens: Int[Tensor, "batch pos"] | None = None) -> float:
        """The same, for another model or other tokens."""
        inputs = (self.batch.tokens if tokens is None else tokens).split(self.size)
        pairs = zip(self.chunks, inputs, strict=True)
        return self.agreement(torch.cat([Rerun(model, *pair).logits for pair in pairs]))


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
