"""Edits: values that change one activation of a run. Nothing is stored on the model."""

from collections.abc import Callable, Sequence

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from toy.errors import ToyError, choose
from toy.model.trace import Edit, Site, Trace
from toy.model.transformer import take

BASELINES = ("resample", "mean", "zero")

# One position or several, for all rows or row by row. Negative ones count from a row's last token.
Positions = int | slice | Sequence[int] | Int[Tensor, "#batch k"]


def edit(site: str, change: Callable[[Tensor], Tensor]) -> Edit:
    """Replace an activation with any function of it. For a head's output, it receives z."""
    return Edit(site, lambda value, _: change(value))


def patch(
    site: str,
    donor: Trace,
    pos: Positions | None = None,
    *,
    donor_pos: Positions | None = None,
    weight: float | Tensor = 1.0,
) -> Edit:
    """Give `site` the value that it has in the run `donor`, at `pos` or everywhere.

    `donor_pos` reads the donor at other positions. `weight` blends, and may carry a gradient.
    """
    if pos is None and donor_pos is not None:
        raise ToyError("donor_pos says where to read. Add pos, to say where to write.")

    def change(value: Tensor, live: Trace) -> Tensor:
        address = Site.parse(site, live.model.config)
        theirs = donor[str(address._replace(kind="z") if address.kind == "out" else address)]
        if len(theirs) not in (1, len(value)) or (
            donor.tokens.shape[1] != live.tokens.shape[1]
            and (pos is None or address.kind == "pattern")
        ):
            raise ToyError(
                f"Cannot patch {site}: the donor ran on tokens of shape {list(donor.tokens.shape)} "
                f"and this run on {list(live.tokens.shape)}. Use aligned pairs."
            )
        own = computed_positions(live, address)
        if pos is None:
            source, here = own, torch.ones_like(own, dtype=torch.bool)
        else:
            targets = resolve(pos, live)
            sources = resolve(pos if donor_pos is None else donor_pos, donor)
            if sources.shape[1] not in (1, targets.shape[1]):
                raise ToyError("Give donor_pos one position, or as many as pos has.")
            hits = own[:, :, None] == targets[:, None]
            here, source = hits.any(-1), (hits * sources[:, None]).amax(-1)
        if donor.is_narrowed(address):
            found = source[:, :, None] == computed_positions(donor, address)[:, None]
            if (here & ~found.any(-1)).any():
                raise ToyError(f"The donor did not compute {site} there. Run it without `at`.")
            source = found.byte().argmax(-1)
        return blend(value, take(theirs, source), here, weight)

    return Edit(site, change)


def ablate(
    site: str, to: str | float | Tensor | Trace = "resample", pos: Positions | None = None
) -> Edit:
    """Replace a head's output with a baseline.

    "resample" is its value in another row of the batch, and "mean" its mean over the batch.
    `to` may also be "zero", another run, a number or a tensor.
    """
    if isinstance(to, Trace):
        return patch(site, to, pos)
    to = choose("baseline", to, BASELINES) if isinstance(to, str) else torch.as_tensor(to)

    def change(value: Tensor, live: Trace) -> Tensor:
        own = computed_positions(live, Site.parse(site, live.model.config))
        if isinstance(to, Tensor):
            if to.shape[-1:] not in ((), (1,), value.shape[-1:]):
                raise ToyError(f"{site} has {value.shape[-1]} dimensions here; a head's are z's.")
            baseline = to.to(value)
        elif to == "zero":
            baseline = value.new_zeros(())
        elif to == "mean":
            present = (own < live.lengths[:, None]).expand(len(value), -1)
            baseline = value.movedim(-2, 1)[present].mean(0).unsqueeze(-2)
        else:
            baseline = value[partners(live.lengths)]
        if pos is None:
            return baseline.expand_as(value)
        return blend(value, baseline, (own[:, :, None] == resolve(pos, live)[:, None]).any(-1), 1.0)

    return Edit(site, change)


def project(site: str, matrix: Float[Tensor, "dim dim"], centre: Tensor | float = 0.0) -> Edit:
    """Keep only the part of an activation, measured from `centre`, that `matrix` lets through."""
    return edit(site, lambda value: (value - centre) @ matrix + centre)


def blend(
    value: Tensor, other: Tensor, here: Bool[Tensor, "#batch pos"], weight: float | Tensor
) -> Tensor:
    here = here.view(len(here), *[1] * (value.ndim - 3), -1, 1)
    if isinstance(weight, Tensor) or weight != 1:
        other = value + weight * (other - value)
    return torch.where(here, other, value)


def computed_positions(trace: Trace, site: Site) -> Int[Tensor, "#batch pos"]:
    if trace.at is not None and trace.is_narrowed(site):
        return trace.at.to(trace.tokens.device)
    return torch.arange(trace.tokens.shape[1], device=trace.tokens.device)[None]


def resolve(pos: Positions, trace: Trace) -> Int[Tensor, "#batch k"]:
    length = trace.tokens.shape[1]
    if isinstance(pos, slice):
        if min(pos.start or 0, pos.stop or 0) < 0 and (trace.lengths < length).any():
            raise ToyError("This slice would count from the padding. List positions: [-2, -1].")
        pos = range(length)[pos]
    given = torch.as_tensor(pos)
    if given.dtype == torch.bool or given.is_floating_point() or not given.numel():
        raise ToyError("Give positions as one or more whole numbers, and not as a mask.")
    given = torch.atleast_2d(given).to(trace.tokens.device)
    resolved = torch.where(given < 0, given + trace.lengths[:, None], given)
    if ((resolved < 0) | (resolved >= length)).any():
        raise ToyError(f"A position is outside the input. Use {-length} to {length - 1}.")
    return resolved


def partners(lengths: Int[Tensor, " batch"]) -> Int[Tensor, " batch"]:
    """For each row another of the same length, so that padding is never swapped in."""
    partner = torch.arange(len(lengths), device=lengths.device)
    for length in lengths.unique():
        rows = (lengths == length).nonzero()[:, 0]
        if len(rows) == 1:
            raise ToyError(
                "Resampling needs two inputs of each length. Run more, or give to='zero' or a run."
            )
        partner[rows] = rows.roll(1)
    return partner
