"""Stand-ins for LayerNorm's scale, from the simplest to the most exact."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from toy.program.centred import mean_by_position
from toy.program.descent import Descent, falling


@dataclass(frozen=True)
class StandIn:
    """The scale as the length of a short vector, in units of its mean."""

    by_position: Float[Tensor, " n_ctx"]
    sides: Float[Tensor, "d_model rank"]  # the directions of the stream that count

    @property
    def rank(self) -> int:
        return self.sides.shape[1]

    def length(self, sides: Tensor | None, length: int) -> Float[Tensor, "#batch pos 1"]:
        square = self.by_position[None, :length, None].square()
        return (square if sides is None else square + sides.square().sum(-1, keepdim=True)).sqrt()

    def on(self, resid: Float[Tensor, "batch pos d_model"]) -> Float[Tensor, "batch pos 1"]:
        return self.length(resid @ self.sides, resid.shape[1])


def stand_in(
    resid: Float[Tensor, "batch pos d_model"],
    present: Bool[Tensor, "batch pos"],
    n_ctx: int,
    rank: int,
    steps: int,
) -> StandIn:
    """The `rank` directions of the stream that best give its scale."""
    weights = present.float()
    centred = resid - resid.mean(-1, keepdim=True)
    true = centred.square().mean(-1, keepdim=True).sqrt()
    unit = true[present].mean()
    centred, true = centred / unit, true / unit
    usual = mean_by_position(true, weights, n_ctx)[:, 0]
    usual = usual.where(usual > 0, 1.0)
    if not rank:
        return StandIn(usual, torch.zeros(resid.shape[-1], 0))

    rows = centred[present]
    sizes, directions = torch.linalg.eigh(rows.T @ rows / len(rows))
    whiten = directions * (sizes.clamp(min=0) + 0.05 * sizes.mean()).rsqrt()
    white = centred @ whiten
    sides = torch.linalg.inv(whiten) @ directions[:, -rank:] / rows.shape[1] ** 0.5
    descent = Descent([sides, 0.7 * usual])
    for rate in falling(3 / steps, steps):
        sides, by_position = descent.values()
        error = (StandIn(by_position, sides).on(white) / true).log().square()
        descent.step((error[..., 0] * weights).mean(), rate)
    sides, by_position = descent.result()
    sides = whiten @ sides
    return StandIn(by_position.abs().clamp(min=0.05), sides - sides.mean(0))
