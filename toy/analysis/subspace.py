"""The directions along which an activation really varies."""

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.data import Data


def moments(
    data: Data, site: str
) -> tuple[Float[Tensor, "*head dim"], Float[Tensor, "*head dim dim"]]:
    """The mean and covariance of `site`, in double precision."""
    count, total, products = 0, torch.zeros(()), torch.zeros(())
    for rows in data.activations(site):
        rows = rows.cpu().double()
        count, total = count + len(rows), total + rows.sum(0)
        products = products + torch.einsum("n...i,n...j->...ij", rows, rows)
    mean = total / count
    return mean, products / count - mean[..., None] * mean[..., None, :]


def axes(
    covariance: Float[Tensor, "*head dim dim"],
) -> tuple[Float[Tensor, "*head dim direction"], Float[Tensor, "*head direction"]]:
    """The principal directions (largest first), and the spread along each."""
    variances, directions = torch.linalg.eigh(covariance)
    return directions.flip(-1), variances.flip(-1).clamp(min=0).sqrt()


def principal_directions(
    data: Data, site: str
) -> tuple[
    Float[Tensor, "*head dim"],
    Float[Tensor, "*head dim direction"],
    Float[Tensor, "*head direction"],
]:
    """The mean of `site`, its principal directions (largest first), and the spread along each."""
    mean, covariance = moments(data, site)
    directions, spreads = axes(covariance)
    like = data.model.W_E
    return mean.to(like), directions.to(like), spreads.to(like)
