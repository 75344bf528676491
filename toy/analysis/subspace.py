"""The directions along which an activation really varies."""

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.data import Data


def principal_directions(
    data: Data, site: str
) -> tuple[
    Float[Tensor, "*head dim"],
    Float[Tensor, "*head dim direction"],
    Float[Tensor, "*head direction"],
]:
    """The mean of `site`, its principal directions (largest first), and the spread along each."""
    count, total, products = 0, torch.zeros(()), torch.zeros(())
    for rows in data.activations(site):
        rows = rows.cpu().double()
        count, total = count + len(rows), total + rows.sum(0)
        products = products + torch.einsum("n...i,n...j->...ij", rows, rows)
    mean = total / count
    variances, directions = torch.linalg.eigh(
        products / count - mean[..., None] * mean[..., None, :]
    )
    like = data.model.W_E
    return (
        mean.to(like),
        directions.flip(-1).to(like),
        variances.flip(-1).clamp(min=0).sqrt().to(like),
    )
