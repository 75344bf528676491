"""Does compression cost more late in the context, or far from the evidence?"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from toy.analysis.compression.bases import Bases
from toy.analysis.compression.fidelity import trials
from toy.analysis.data import Data
from toy.tasks.addition import Addition
from toy.tasks.batch import Batch, output_ids
from toy.tasks.motif import Motif
from toy.tasks.task import Task

NOWHERE = -1


def evidence(task: Task, batch: Batch) -> Int[Tensor, "batch pos"]:
    """Where each answer is read from, or NOWHERE. For most tasks, the latest copy of the answer."""
    position = torch.arange(batch.tokens.shape[1]).expand_as(batch.tokens)
    if isinstance(task, Motif):  # one period back: a nearer copy of the answer is a coincidence
        return position + 1 - (~batch.scored).sum(1, keepdim=True)
    if isinstance(task, Addition):  # the first number's digit, which is the farther of the two
        return position - (2 * task.digits + 1)
    copies = (batch.targets[:, :, None] == output_ids(task)[batch.tokens][:, None]).tril()
    return torch.where(copies, position[:, None], NOWHERE).amax(-1)


@dataclass(frozen=True)
class Profile:
    """Means over the scored positions that fall in each bin. Empty bins are left out."""

    bins: Int[Tensor, " bin"]
    counts: Int[Tensor, " bin"]
    fidelity: Float[Tensor, "rank bin"]
    accuracy: Float[Tensor, "rank bin"]

    @staticmethod
    def of(totals: Float[Tensor, "rank 2 place"], counts: Int[Tensor, " place"]) -> "Profile":
        bins = counts.nonzero()[:, 0]
        fidelity, accuracy = (totals[..., bins] / counts[bins]).unbind(1)
        return Profile(bins, counts[bins], fidelity, accuracy)


@dataclass(frozen=True)
class Drift:
    heads: list[str]
    ranks: list[int]
    by_position: Profile
    by_distance: Profile


def drift(data: Data, bases: Bases, ranks: Sequence[int]) -> Drift:
    """With all of `bases` at each of `ranks`."""
    # One more place than there are positions: the last collects answers that have no evidence.
    totals = torch.zeros(2, len(ranks), 2, data.length + 1, dtype=torch.float64)
    counts = torch.zeros(2, data.length + 1, dtype=torch.int64)
    for trial in trials(data, bases):
        source = evidence(data.require_task(), trial.batch)[trial.batch.scored]
        distance = torch.where(source == NOWHERE, data.length, trial.position - source)
        scores = torch.stack([trial.scores(dict.fromkeys(bases, r))[:2] for r in ranks])
        for total, count, places in zip(totals, counts, (trial.position, distance), strict=True):
            total.index_add_(-1, places, scores)
            count += places.bincount(minlength=len(count))
    return Drift(list(bases), list(ranks), *map(Profile.of, totals[..., :-1], counts[:, :-1]))
