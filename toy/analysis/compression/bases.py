"""Which directions to keep, and in what order.

A head's z and q have no natural axes: multiply W_V by any matrix and W_O by its inverse, and the
model is the same. So a direction counts by its size where it is read: z through W_O, and q
through the keys. The two methods differ only in the inputs that they assume. "pca" takes the
task's. "svd" takes noise of equal size in every direction, which leaves only the weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.sources import Source
from toy.analysis.subspace import axes, moments
from toy.intervene.edits import project
from toy.model.activations import Edit
from toy.model.linear import constant, fold
from toy.model.transformer import Attention, Transformer

UNREAD = 1e-5  # a direction that is read this weakly, beside the strongest, is rounding error

type Square = Float[Tensor, "*head dim dim"]
type Ranks = Mapping[str, int]  # by head, or by site of the residual stream


@dataclass(frozen=True)
class Basis:
    """Directions of one activation, the most important first. Rank r keeps the first r."""

    site: str
    centre: Float[Tensor, " dim"]
    down: Float[Tensor, "dim direction"]
    up: Float[Tensor, "direction dim"]
    strengths: Float[Tensor, " direction"]  # singular values, or standard deviations

    def __len__(self) -> int:
        return len(self.centre)

    def matrix(self, rank: int) -> Float[Tensor, "dim dim"]:
        return self.down[:, :rank] @ self.up[:rank]

    def edit(self, rank: int) -> Edit:
        return project(self.site, self.matrix(rank), self.centre)

    def turned(self, rotation: Float[Tensor, "direction direction"]) -> Basis:
        strengths = (self.strengths[:, None] * rotation).norm(dim=0)
        return replace(
            self, down=self.down @ rotation, up=rotation.T @ self.up, strengths=strengths
        )


type Bases = Mapping[str, Basis]


def narrowed(bases: Bases, ranks: Ranks) -> dict[str, int]:
    """`ranks` without those that are full. Left alone, these stay exact to the last bit."""
    return {name: rank for name, rank in ranks.items() if rank < len(bases[name])}


def ordered(site: str, centre: Tensor, covariance: Square, metric: Square) -> Basis:
    """Principal directions, where the squared size of a vector x is x @ metric @ x."""
    directions, gains = axes(metric)
    reader = directions * gains
    turn, strengths = axes(reader.T @ covariance @ reader)
    down, up = reader @ turn, turn.T @ torch.linalg.pinv(reader, rtol=UNREAD)
    return Basis(site, centre, down.to(centre), up.to(centre), strengths.to(centre))


def gram(W: Float[Tensor, "*head rows dim"]) -> Square:
    W = W.cpu().double()
    return W.mT @ W


def written(model: Transformer, W: Float[Tensor, "*head dim d_model"]) -> Square:
    """The metric of what is added to the stream through `W`. LayerNorm hides its mean."""
    return gram((W - W.mean(-1, keepdim=True) if model.config.layer_norm else W).mT)


def from_weights(block: Attention, kind: str) -> tuple[Float[Tensor, "head dim"], Square]:
    """The mean and covariance of q, k or v, if the input were white noise."""
    W, b = getattr(block, f"W_{kind.upper()}"), getattr(block, f"b_{kind.upper()}")
    return constant(block.norm, W, b), gram(fold(block.norm, W))


def fit_bases(source: Source, names: list[str], part: str, method: str) -> dict[str, Basis]:
    """A basis for each of `names`, from the weights or from the task's FITTING examples.

    Its centre is the baseline of mean ablation, which rank 0 of "pca" therefore equals.
    """
    model = source.model
    if part == "resid":
        metric = written(model, torch.eye(model.config.d_model))
        return {s: ordered(s, *found, metric) for s, found in moments(source, names).items()}
    layers = sorted({model.config.locate(name)[0] for name in names})
    kinds = "z" if part == "out" else "qk"
    sites = {f"{layer}.{kind}": (layer, kind) for layer in layers for kind in kinds}
    if method == "svd":  # z is a mean of values, so their weights stand for it
        found = {
            site: from_weights(model.blocks[layer], kind.replace("z", "v"))
            for site, (layer, kind) in sites.items()
        }
    else:
        found = moments(source, list(sites))
    bases = {}
    for name in names:
        layer, head = model.config.locate(name)
        centres, covariances = found[f"{layer}.{kinds[0]}"]
        if part == "out":
            metric = written(model, model.blocks[layer].W_O[head])
        else:
            metric = found[f"{layer}.k"][1][head]
        bases[name] = ordered(f"{name}.{kinds[0]}", centres[head], covariances[head], metric)
    return bases
