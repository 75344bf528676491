"""Running sums of where one layer's heads look."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from jaxtyping import Bool, Float
from torch import Tensor

FAVOURITE = 0.15  # the least share of a head's attention that makes a position worth naming


class Looks:
    def __init__(self, n_heads: int, length: int) -> None:
        self.sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros(n_heads))
        self.counts: dict[str, int] = defaultdict(int)  # of the queries behind each sum
        self.patterns = torch.zeros(n_heads, length, length)
        self.energy = torch.zeros(n_heads)
        self.visits = torch.zeros(length)  # how often each position was a query

    def add(
        self,
        pattern: Float[Tensor, "batch head query key"],
        queries: Bool[Tensor, "batch query"],
        places: Mapping[str, Bool[Tensor, "batch query key"]],
    ) -> None:
        pattern = pattern * queries[:, None, :, None]
        for name, keys in places.items():
            self.sums[name] += torch.einsum("bhqk,bqk->h", pattern, keys.float())
            self.counts[name] += int((queries & keys.any(-1)).sum())
        uniform = torch.arange(1, len(self.visits) + 1).clamp(min=2).log()  # the largest entropy
        self.sums["spread"] += (torch.special.entr(pattern).sum(-1) / uniform).sum((0, 2))
        self.counts["spread"] += int(queries.sum())
        self.patterns += pattern.sum(0)
        self.energy += pattern.square().sum((0, 2, 3))
        self.visits += queries.sum(0)

    def scores(self, head: int) -> dict[str, float | None]:
        """The mean share of attention for each place, and the spread. None if no query had one."""
        return {
            name: float(self.sums[name][head]) / count if count else None
            for name, count in self.counts.items()
        }

    def positional(self, head: int) -> float:
        """The share of the pattern's energy that is the same on every input."""
        fixed = self.patterns[head].square() / self.visits.clamp(min=1)[:, None]
        return float(fixed.sum() / self.energy[head])

    def favourites(self, head: int) -> dict[str, float]:
        """The distances back that draw most attention, or the positions if those draw more."""
        mean, positions = self.patterns[head] / self.visits.sum(), range(len(self.visits))
        relative = {
            f"{n} back" if n else "itself": float(mean.diagonal(-n).sum()) for n in positions
        }
        absolute = {f"position {n}": float(mean[:, n].sum()) for n in positions}
        shares = max(relative, absolute, key=lambda own: max(own.values()))
        ranked = sorted(shares, key=lambda place: -shares[place])
        return {place: shares[place] for place in ranked if shares[place] >= FAVOURITE}
