"""What each layer does as a whole. In a model with spare heads, no one head tells that."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.own_answers import OwnAnswers

ENOUGH, WORTH_TELLING = 0.97, 0.9  # of the model's answers
MOST_PARTS = 3
MOST_KINDS = 64  # values of one quantity
TRIED = 2  # quantities that are put into the model, of those that explain most
ROWS = 1000  # answers, and as many other positions, on which the quantities are ranked
RIDGE = 1e-3
TALLY = "how often each token has occurred so far"

Stream = Float[Tensor, "batch pos d_model"]
Features = Float[Tensor, "batch pos feature"]


@dataclass(frozen=True)
class Rebuilt:
    """A layer's output, as a sum of one part for each of a few quantities."""

    quantities: list[str]
    kept: list[float]  # the answers that stay with none of them, with the first, and so on

    @property
    def suffices(self) -> bool:
        return self.kept[-1] >= WORTH_TELLING


def rebuild(fitting: OwnAnswers, judging: OwnAnswers, layer: int) -> Rebuilt:
    """Adds one quantity after another, until the answers stay.

    It is for a layer before the last, whose output at any position may be read.
    """
    present = fitting.batch.present[..., None]
    output = (fitting.streams[layer + 1] - fitting.streams[layer]).float()

    def fitted(names: list[str], answers: OwnAnswers) -> Stream:
        weights = least_squares(features(fitting, names, fitting) * present, output)
        return torch.einsum("bpf,pfd->bpd", features(answers, names, fitting), weights)

    def kept(names: list[str], answers: OwnAnswers) -> float:
        return answers.kept_with_stream(layer + 1, answers.streams[layer] + fitted(names, answers))

    chosen, so_far = list[str](), kept([], fitting)
    while so_far < ENOUGH and len(chosen) < MOST_PARTS:
        names = [name for name in candidates(fitting, judging) if name not in chosen]
        telling = most_telling(fitting, names, output - fitted(chosen, fitting))[:TRIED]
        trials = {name: kept([*chosen, name], fitting) for name in telling}
        best = max(trials, key=lambda name: round(trials[name], 2), default=None)
        if best is None or so_far >= max(WORTH_TELLING, trials[best]):
            break
        chosen, so_far = [*chosen, best], trials[best]
    return Rebuilt(chosen, [kept(chosen[:count], judging) for count in range(len(chosen) + 1)])


def candidates(fitting: OwnAnswers, judging: OwnAnswers) -> list[str]:
    shared = [name for name in fitting.quantities if name in judging.quantities]
    names = [name for name in shared if len(fitting.quantities[name].kinds) <= MOST_KINDS]
    return [TALLY] * (len(fitting.batch.tokens.unique()) <= MOST_KINDS) + names


def features(answers: OwnAnswers, names: list[str], fitting: OwnAnswers) -> Features:
    """A constant, and a column for each value that a quantity takes in `fitting`."""
    tokens = answers.batch.tokens
    columns = [torch.ones(*tokens.shape, 1)]
    for name in names:
        if name == TALLY:
            columns.append((tokens[..., None] == fitting.batch.tokens.unique()).cumsum(1))
        else:
            kinds = fitting.quantities[name].kinds
            columns.append(answers.quantities[name].values[..., None] == kinds)
    return torch.cat(columns, -1)


def least_squares(inputs: Features, outputs: Stream) -> Float[Tensor, "pos feature d_model"]:
    """A fit of its own for each position."""
    x, y = inputs.transpose(0, 1), outputs.transpose(0, 1)
    gram = x.double().mT @ x.double() + RIDGE * torch.eye(x.shape[-1])
    # Not linalg.solve, which fails on a batch of wide matrices once torch's threads have been set.
    return torch.cholesky_solve((x.mT @ y).double(), torch.linalg.cholesky(gram)).float()


def most_telling(answers: OwnAnswers, names: list[str], left: Stream) -> list[str]:
    """By how much of `left` they explain, at the answers and at the other positions."""
    batch = answers.batch
    rows = torch.cat([mask.nonzero()[:ROWS] for mask in (batch.scored, batch.present)]).unbind(1)
    target = left[rows]
    total = float(target.square().sum().clamp(min=1e-30))

    def explained(name: str) -> float:
        """Less what as many numbers would explain by chance."""
        if name == TALLY:
            lengths = torch.arange(1, left.shape[1] + 1)[:, None]
            shares = features(answers, [name], answers) / lengths
            x = (shares - shares.mean(0))[rows]
            fitted = x @ least_squares(x[:, None], target[:, None])[0]
            return float(fitted.square().sum()) / total - x.shape[1] / len(target)
        cells = answers.quantities[name].values[rows].unique(return_inverse=True)[1]
        sizes = cells.bincount()
        sums = target.new_zeros(len(sizes), target.shape[1]).index_add_(0, cells, target)
        return float((sums.square().sum(1) / sizes).sum()) / total - len(sizes) / len(target)

    return sorted(names, key=explained, reverse=True)
