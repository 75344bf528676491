"""Where does the information that decides the answer sit?"""

import math
from dataclasses import dataclass, field, replace

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.alignment import Alignment
from toy.analysis.breakdown import Divisible
from toy.analysis.inputs import analysis
from toy.analysis.interchange import Interchange, over_pairs
from toy.analysis.sizing import sized
from toy.analysis.sources import Source, TypedInput, choose_source
from toy.analysis.typed import spell
from toy.errors import choose
from toy.intervene.edits import patch
from toy.measures import Metric, choose_metric, effect_meaning, explanation, metric_name
from toy.model.config import Config
from toy.model.transformer import Transformer
from toy.progress import track
from toy.result import OPTIONAL, Block, Figure, Heatmap, Table, named
from toy.tasks.task import Task

SITES = ("out", "q", "k", "v", "scores", "pattern", "resid")
SYNONYMS = {"z": "out", "output": "out", "residual": "resid"}
LONGEST = 512  # tokens that are patched one by one
SPANS = 64  # into which a longer input is divided
SMALLEST = 0.005  # an effect that still shows in two decimals
DIRECTIONS = ("break", "restore")

ALIGNED = (
    "Positions are named as seen from the predicting position, where an answer is due. The effects "
    "of positions that share a name are added up."
)


@analysis
def patching(
    model: Transformer,
    task: Task | None = None,
    *,
    site: str = "out",
    direction: str = "break",
    input: str | None = None,
    other: str | None = None,
    slice: str | None = None,
    by: str | None = None,
    metric: Metric = "logit_diff",
    examples: int | None = None,
    seed: int = 0,
) -> Patching:
    """The effect of patching `site` of each head, at each position in turn.

    Where the task names its positions, examples are lined up on those names.
    """
    site = choose("site", SYNONYMS.get(site.strip().lower(), site), SITES)
    direction, metric = choose("direction", direction, DIRECTIONS), choose_metric(metric)
    sites = sites_of(model.config, site)
    source = choose_source(model, task, 1, seed, input, other, slice)
    spans = spans_of(source.length)
    is_coarse = len(spans) < source.length
    alignment = None
    if task and input is None:
        runs = len(sites) * len(spans) / (1 if is_coarse else 2)  # one position has a shortcut
        source = replace(source, examples=sized(examples, 256, model, task, runs))
        alignment = None if is_coarse else Alignment.of(task)

    def at_each_position(pair: Interchange, name: str) -> Float[Tensor, "pos scored"]:
        if direction == "break":
            return pair.effects([patch(name, pair.donor, pos)] for pos in spans)
        variants = ([patch(name, pair.base.trace, pos)] for pos in spans)
        return pair.gap - pair.other.each(variants, pair.effect)

    def measure(pair: Interchange) -> dict[str, Tensor]:
        effects = pair.gap.new_zeros(len(sites), len(spans), len(pair.gap))
        for index, name in enumerate(track(sites.values(), "Sites", len(sites))):
            effects[index] = at_each_position(pair, name)
        if alignment is None or not alignment.is_named:
            return {"effects": effects}
        masks = alignment.masks(pair.batch)
        by_position = masks.mT.to(effects, memory_format=torch.contiguous_format)
        aligned = torch.stack([(effects * members).sum(1) for members in by_position], 1)
        return {"effects": effects, "aligned": aligned, "found": masks.any(-1)}

    def by_name(aligned: Tensor, found: Tensor) -> dict[str, dict[str, float]]:
        assert alignment is not None
        names = [str(name) for name, share in zip(alignment.names, found, strict=True) if share]
        return {row: named(names, x[found > 0]) for row, x in zip(sites, aligned, strict=True)}

    def build(part: Source, gap: Tensor, effects: Tensor, **by_names: Tensor) -> Patching:
        return Patching(
            source=part.description,
            site=site,
            direction=direction,
            metric=metric_name(metric),
            gap=float(gap),
            effects=named(sites, effects),
            aligned=by_name(**by_names) if by_names else None,
            spans=[(span[0], span[-1]) for span in spans] if is_coarse else None,
            tokens=source.words,
            other_tokens=spell(model, source.other) if isinstance(source, TypedInput) else None,
        )

    # A patch of one position reruns only what follows it, so more examples fit the cache.
    size = (1 if is_coarse else 3) * model.config.chunk_size(source.length)
    return over_pairs(source, metric, by, measure, build, size)


def spans_of(length: int) -> list[range]:
    """The positions that are patched together."""
    width = 1 if length <= LONGEST else math.ceil(length / SPANS)
    return [range(length)[start : start + width] for start in range(0, length, width)]


def sites_of(config: Config, kind: str) -> dict[str, str]:
    """The sites to patch, by the name of their row."""
    if kind == "resid":
        return {f"{layer}.resid": f"{layer}.resid" for layer in range(config.n_layers + 1)}
    # Patching z has the same effect as patching the output, and z is narrower.
    return {head: f"{head}.{'z' if kind == 'out' else kind}" for head in config.heads}


@dataclass(repr=False)
class Patching(Divisible):
    source: str
    site: str
    direction: str
    metric: str
    gap: float  # the effect of taking the counterfactual's whole input
    effects: dict[str, list[float]]  # head or stream: [pos]
    tokens: list[str] | None
    other_tokens: list[str] | None
    # The same effects, summed over the positions that share a name. head or stream: {name: effect}
    aligned: dict[str, dict[str, float]] | None = field(default=None, metadata=OPTIONAL)
    # On a long input, the first and last position of each entry of `effects`.
    spans: list[tuple[int, int]] | None = field(default=None, metadata=OPTIONAL)

    def headline(self) -> tuple[str, dict[str, float]]:
        sums = {name: sum(by_position) for name, by_position in self.effects.items()}
        return "Each site's effect, summed over positions", sums

    def columns(self) -> tuple[list[str], dict[str, list[float]]]:
        """The positions as a reader sees them, and each site's effect at each."""
        if self.aligned:
            table = {site: list(by_name.values()) for site, by_name in self.aligned.items()}
            return list(next(iter(self.aligned.values()))), table
        if self.spans:
            return [f"{first}–{last}" for first, last in self.spans], self.effects
        if self.tokens:
            return [f"“{word}” at {pos}" for pos, word in enumerate(self.tokens)], self.effects
        return [str(pos) for pos in range(len(next(iter(self.effects.values()))))], self.effects

    def describe(self) -> list[Block]:
        if not self.effects:
            return ["This model has no heads. Try --site resid."]
        labels, table = self.columns()
        rows = []
        for name, effects in table.items():
            top = torch.tensor(effects).abs().argsort(descending=True, stable=True)[:3].tolist()
            largest = "; ".join(
                f"{labels[i]} ({effects[i]:z.2f})" for i in top if abs(effects[i]) >= SMALLEST
            )
            rows.append([name, sum(effects), largest])
        meaning = effect_meaning(self.metric)
        if self.direction == "break":
            method = "the clean run is given the counterfactual's value. The table shows the"
        else:
            method = (
                "the counterfactual's run is given the clean value. That undoes this much of the"
            )
        unit = "span of positions" if self.spans else "position"
        title = f"Patching {self.site} ({self.direction}): {meaning}"
        chart = Heatmap(title, list(table.values()), list(table), labels, "position")
        return [
            f"Patching {self.site} on {self.source}. A counterfactual is a similar input with "
            f"another answer. At one {unit} at a time, {method} {meaning}."
            f"{explanation(self.metric)} Swapping the whole input gives {self.gap:.2f}.",
            *([ALIGNED] if self.aligned else []),
            *([f"Counterfactual: {' '.join(self.other_tokens)}"] if self.other_tokens else []),
            Table(["site", "sum over positions", "largest at position"], rows),
            Figure([chart]),
            *self.breakdown(),
        ]
