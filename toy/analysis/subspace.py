"""The directions along which an activation really varies."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.sizing import affordable
from toy.analysis.sources import Source
from toy.intervene.rerun import Rerun

FITTING_EXAMPLES = 512

type Moments = tuple[Float[Tensor, "*head dim"], Float[Tensor, "*head dim dim"]]


def activations(
    source: Source, sites: Sequence[str]
) -> Iterator[tuple[str, Float[Tensor, "row *dim"]]]:
    """Each site's values at the positions that matter, on examples that are kept for fitting."""
    examples = affordable(FITTING_EXAMPLES, source.model, source.task, runs=32)
    for batch in replace(source, groups=()).fitting(examples).chunks():
        run = Rerun(source.model, batch)
        for site in sites:
            yield site, run.where_it_matters(site).double()


def means_of(source: Source, sites: Sequence[str]) -> dict[str, Float[Tensor, "*head dim"]]:
    counts, totals = Counter[str](), dict.fromkeys(sites, torch.zeros(()))
    for site, rows in activations(source, sites):
        counts[site] += len(rows)
        totals[site] = totals[site] + rows.sum(0)
    return {site: (totals[site] / counts[site]).to(source.model.W_E) for site in sites}


def moments(source: Source, sites: Sequence[str]) -> dict[str, Moments]:
    """Each site's mean, as `means_of` gives it, and its covariance in double precision."""
    counts, totals = Counter[str](), dict.fromkeys(sites, torch.zeros(()))
    products, found = dict(totals), {}
    for site, rows in activations(source, sites):
        counts[site] += len(rows)
        totals[site] = totals[site] + rows.sum(0)
        products[site] = products[site] + torch.einsum("n...i,n...j->...ij", rows, rows)
    for site in sites:
        mean = totals[site] / counts[site]
        covariance = products[site] / counts[site] - mean[..., None] * mean[..., None, :]
        found[site] = mean.to(source.model.W_E), covariance
    return found


def axes(
    covariance: Float[Tensor, "*head dim dim"],
) -> tuple[Float[Tensor, "*head dim direction"], Float[Tensor, "*head direction"]]:
    """The principal directions (largest first), and the spread along each."""
    variances, directions = torch.linalg.eigh(covariance)
    return directions.flip(-1), variances.flip(-1).clamp(min=0).sqrt()


def principal_directions(
    source: Source, site: str
) -> tuple[
    Float[Tensor, "*head dim"],
    Float[Tensor, "*head dim direction"],
    Float[Tensor, "*head direction"],
]:
    """The mean of `site`, its principal directions (largest first), and the spread along each."""
    mean, covariance = moments(source, [site])[site]
    directions, spreads = axes(covariance)
    return mean, directions.to(mean), spreads.to(mean)
