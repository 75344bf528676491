"""How closely a compressed model follows the whole one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.compression.bases import Bases, Ranks, narrowed
from toy.analysis.data import Data
from toy.analysis.statistics import Ratio
from toy.errors import ToyError
from toy.intervene.edits import edit
from toy.intervene.rerun import Rerun, log_probabilities
from toy.model.trace import Site, Trace
from toy.model.transformer import Transformer
from toy.tasks.batch import Batch


def cosine(
    p: Float[Tensor, "vocab scored"], q: Float[Tensor, "vocab scored"]
) -> Float[Tensor, " scored"]:
    """In this form it is exactly 1 where the distributions are equal."""
    return ((p * q).sum(0) / ((p * p).sum(0) * (q * q).sum(0)).sqrt()).clamp(max=1)


class Trial(Rerun):
    """One batch, on which many compressions are tried."""

    def __init__(self, model: Transformer, batch: Batch, bases: Bases) -> None:
        super().__init__(model, batch)
        self.bases, self.logs = bases, log_probabilities(self.logits)
        self.probabilities = self.logs.exp()
        self.example, self.position = batch.scored.nonzero().T
        self.sites = {name: Site.parse(basis.site, model.config) for name, basis in bases.items()}
        self._latest: tuple[Ranks, Trace] = ({}, self.trace)

    def compressed(self, ranks: Ranks) -> Float[Tensor, "scored vocab"]:
        """The logits of `model.run` with each basis's edit. Outputs have two shortcuts."""
        ranks, last = narrowed(self.bases, ranks), self.model.config.n_layers - 1
        if not ranks:
            return self.logits
        if any(self.sites[name].kind != "z" for name in ranks):
            return self.edited(self.bases[name].edit(rank) for name, rank in ranks.items())
        # The last layer's heads simply add up, so plans that differ only there share a run.
        early = {name: rank for name, rank in ranks.items() if self.sites[name].layer < last}
        if early and early != self._latest[0]:
            self._latest = early, self.run(early)
        trace = self._latest[1] if early else self.trace
        return self.model.unembed(self.batch.pick(self.stream_after(last, trace, ranks)))

    def run(self, ranks: Ranks) -> Trace:
        """The first compressed layer attends as before, so the run resumes after it."""
        first = min(self.sites[name].layer for name in ranks)
        resid = self.stream_after(first, self.trace, ranks)
        edits = [self.bases[n].edit(r) for n, r in ranks.items() if self.sites[n].layer > first]
        edits.append(edit(f"{first + 1}.resid", lambda _: resid))
        return self.model.run(self.trace.tokens, *edits, at=self.trace.at, resume=self.trace)

    def stream_after(
        self, layer: int, trace: Trace, ranks: Ranks
    ) -> Float[Tensor, "batch pos d_model"]:
        """The stream after `layer`, less what its heads write along the dropped directions."""
        resid, z = trace[f"{layer + 1}.resid"], trace[f"{layer}.z"]
        kept, W_O = resid.flatten(0, 1).clone(), self.model.blocks[layer].W_O
        for name, rank in ranks.items():
            if (site := self.sites[name]).layer == layer:
                basis, own = self.bases[name], W_O[site.head]
                varying = (z[:, site.head] - basis.centre).flatten(0, 1)
                kept.addmm_(varying, basis.matrix(rank) @ own - own)
        return kept.view_as(resid)

    def fidelity(self, logits: Float[Tensor, "scored vocab"]) -> Float[Tensor, " scored"]:
        return cosine(self.probabilities, log_probabilities(logits).exp())

    def scores(self, ranks: Ranks) -> Float[Tensor, "3 scored"]:
        """Fidelity, whether the answer is right, and KL(whole ‖ compressed)."""
        logits = self.compressed(ranks)
        logs = log_probabilities(logits)
        right = logits.argmax(-1) == self.batch.answers.to(logits.device)
        kl = (self.probabilities * (self.logs - logs)).sum(0)
        return torch.stack([cosine(self.probabilities, logs.exp()), right, kl]).cpu().double()

    def by_example(self, values: Float[Tensor, " scored"]) -> tuple[Tensor, Tensor]:
        """Sums and counts, for a `Ratio`: examples are independent, and their positions are not."""
        return self.example.bincount(values), self.example.bincount()


def trials(data: Data, bases: Bases, size: int | None = None) -> Iterator[Trial]:
    return (Trial(data.model, batch, bases) for batch in data.chunks(size) if batch.scored.any())


@dataclass(frozen=True)
class Score:
    fidelity: float
    accuracy: float
    kl: float
    interval: tuple[float, float]  # of the fidelity


def measure(data: Data, bases: Bases, plans: Sequence[Ranks]) -> list[Score]:
    """The means over scored positions, for each of `plans`."""
    totals, count = torch.zeros(len(plans), 3, dtype=torch.float64), 0
    ratios = [Ratio() for _ in plans]
    for trial in trials(data, bases):
        count += len(trial.logits)
        for total, ratio, ranks in zip(totals, ratios, plans, strict=True):
            scores = trial.scores(ranks)
            total += scores.sum(1)
            ratio.add(*trial.by_example(scores[0]))
    if not count:
        raise ToyError("None of these examples has a scored position. Raise --examples.")
    return [
        Score(fidelity, accuracy, kl, (max(0.0, ratio.interval[0]), min(1.0, ratio.interval[1])))
        for (fidelity, accuracy, kl), ratio in zip((totals / count).tolist(), ratios, strict=True)
    ]
