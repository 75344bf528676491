"""Where does the information that decides the answer sit?"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.data import Data
from toy.errors import choose
from toy.intervene.edits import patch
from toy.intervene.rerun import Margin, Pair, Rerun
from toy.model.trace import Site, Trace
from toy.model.transformer import Transformer
from toy.result import Block, Figure, Heatmap, Result, Table
from toy.tasks.task import Task

SITES = ("out", "q", "k", "v", "pattern", "resid")
SYNONYMS = {"z": "out", "output": "out", "residual": "resid"}
DIRECTIONS = ("break", "restore")


@dataclass(repr=False)
class Patching(Result):
    source: str
    site: str
    direction: str
    gap: float  # the margin on clean inputs, less that on their counterfactuals
    effects: dict[str, list[float]]  # head or stream: [pos]
    tokens: list[str] | None
    other_tokens: list[str] | None

    def describe(self) -> list[Block]:
        if not self.effects:
            return ["This model has no heads. Try --site resid."]
        length = len(next(iter(self.effects.values())))
        labels = [str(pos) for pos in range(length)]
        if self.tokens:
            labels = [f"“{word}” at {pos}" for pos, word in enumerate(self.tokens)]
        rows = []
        for name, own in self.effects.items():
            top = sorted(range(length), key=lambda i: -abs(own[i]))[:3]
            largest = ", ".join(f"{labels[i]} ({own[i]:z.2f})" for i in top if own[i])
            rows.append([name, sum(own), largest])
        what = (
            "the counterfactual's value is put into the clean run, and the margin falls"
            if self.direction == "break"
            else "the clean value is put into the counterfactual's run, and the margin rises"
        )
        title = f"Patching {self.site} ({self.direction}): change of margin, in logits"
        chart = Heatmap(title, list(self.effects.values()), list(self.effects), labels, "position")
        return [
            f"Patching {self.site} on {self.source}. At one position {what} by this much. The "
            "margin is the clean answer's logit less the other answer's; the runs differ by "
            f"{self.gap:.2f}.",
            *([f"Counterfactual: {' '.join(self.other_tokens)}"] if self.other_tokens else []),
            Table(["site", "sum over positions", "largest at position"], rows),
            Figure([chart]),
        ]


def patching(
    model: Transformer,
    task: Task | None = None,
    *,
    site: str = "out",
    direction: str = "break",
    input: str | None = None,
    other: str | None = None,
    examples: int = 256,
    seed: int = 0,
) -> Patching:
    """The effect of patching `site` of each head, at each position in turn."""
    data, config = Data(model, task, examples, seed, input, other), model.config
    site = choose("site", SYNONYMS.get(site.lower(), site), SITES)
    direction = choose("direction", direction, DIRECTIONS)
    if site == "resid":
        sites = {f"{layer}.resid": f"{layer}.resid" for layer in range(config.n_layers + 1)}
    else:
        sites = {head: f"{head}.{site}" for head in config.heads}

    def totals(pair: Pair) -> Float[Tensor, "site pos"]:
        sums = torch.zeros(len(sites), data.length, dtype=torch.float64)
        for row, name in zip(sums, sites.values(), strict=True):
            if direction == "break":
                row -= by_position(pair.clean, pair.other.trace, name, pair.margin).cpu()
            else:
                row += by_position(pair.other, pair.clean.trace, name, pair.margin).cpu()
        return sums

    means, gap = data.mean_effects(totals)
    return Patching(
        source=data.source,
        site=site,
        direction=direction,
        gap=gap,
        effects=dict(zip(sites, means.tolist(), strict=True)),
        tokens=data.words,
        other_tokens=None if input is None else data.spell(data.typed_other),
    )


def by_position(run: Rerun, donor: Trace, site: str, margin: Margin) -> Float[Tensor, " pos"]:
    """The summed change of margin when `site` is patched at each single position."""
    batch, config = run.batch, run.model.config
    address, before = Site.parse(site, config), margin(run.logits)
    position = batch.scored.nonzero()[:, 1].to(before.device)
    totals = before.new_zeros(batch.tokens.shape[1])
    if address.is_late(config):  # each position reaches only its own logits, so one run serves all
        return totals.index_add(0, position, margin(run.edited([patch(site, donor)])) - before)

    if address.kind == "resid":
        runs = run.shifted_at_each(address.layer, donor[site] - run.trace[site])
    elif address.kind in ("k", "v"):
        runs = (run.edited([patch(site, donor, pos)]) for pos in range(int(position.max()) + 1))
    else:  # these change the head's output only at the patched position, so its layer runs once
        head = f"{address.layer}.{address.head}"
        patched = run.model.run(run.trace.tokens, patch(site, donor), at=batch.at, resume=run.trace)
        runs = run.shifted_at_each(address.layer + 1, patched[head] - run.trace[head])
    for pos, logits in enumerate(runs):
        totals[pos] = ((margin(logits) - before) * (position >= pos)).sum()
    return totals
