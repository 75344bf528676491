"""Many small interventions on one batch, without repeating the work that they share."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import groupby

import torch
from jaxtyping import Float
from torch import Tensor

from toy.intervene.edits import computed_positions, edit
from toy.intervene.graph import EdgeGraph, split_target
from toy.model.trace import Edit, Site
from toy.model.transformer import Transformer, plus, take
from toy.tasks.batch import Batch


class Rerun:
    """One unedited run, and cheap ways to ask what would have happened otherwise.

    Logits come back for the scored positions of `batch`. `tokens` may be its counterfactual's.
    """

    def __init__(self, model: Transformer, batch: Batch, tokens: Tensor | None = None) -> None:
        self.model, self.batch = model, batch
        self.trace = model.run(batch.tokens if tokens is None else tokens, at=batch.at)
        self.logits = batch.pick(self.trace.logits)

    def edited(self, edits: Iterable[Edit]) -> Float[Tensor, "scored vocab"]:
        trace = self.trace
        return self.batch.pick(
            self.model.run(trace.tokens, *edits, at=trace.at, resume=trace).logits
        )

    def written(self, layer: int, head: int, z: Float[Tensor, "batch pos d_head"]) -> Tensor:
        """How the stream changes if one head's z is replaced."""
        return (z - self.trace[f"{layer}.{head}.z"]) @ self.model.blocks[layer].W_O[head]

    def shifted(self, layer: int, change: Tensor) -> Float[Tensor, "scored vocab"]:
        """The logits when `change` is added to the stream that enters `layer`."""
        return self.edited([edit(f"{layer}.resid", lambda resid: resid + change)])

    def at_logits(self, source: str, output: Tensor) -> Float[Tensor, "batch query d_model"]:
        """An output of `source` (a head or the embedding), where this run computes logits."""
        narrowed = self.trace.is_narrowed(Site.parse(source, self.model.config))
        return output if narrowed else take(output, self.trace.at)

    def queries(self, layer: int) -> Tensor | None:
        """The positions at which `layer` attends. None means all."""
        return self.trace.at if layer == len(self.model.blocks) - 1 else None

    def read(
        self, layer: int, head: int, kind: str, normed: Float[Tensor, "batch pos d_model"]
    ) -> Float[Tensor, "batch 1 pos d_head"]:
        """The q, k or v that one head would make of `normed`."""
        normed = take(normed, self.queries(layer)) if kind == "q" else normed
        return self.model.blocks[layer].read(kind, normed[:, None], slice(head, head + 1))

    def z(
        self, layer: int, head: int, inputs: Mapping[str, Float[Tensor, "batch 1 pos d_head"]]
    ) -> Float[Tensor, "batch pos d_head"]:
        """One head, rerun with `inputs` in place of some of its q, k and v."""
        q, k, v, pattern = (
            inputs[kind] if kind in inputs else self.trace[f"{layer}.{head}.{kind}"][:, None]
            for kind in ("q", "k", "v", "pattern")
        )
        if "q" in inputs or "k" in inputs:
            pattern = self.model.blocks[layer].attend(q, k, take(self.mask, self.queries(layer)))
        return (pattern @ v)[:, 0]

    def shifted_at_each(
        self, layer: int, change: Float[Tensor, "batch pos d_model"]
    ) -> Iterator[Float[Tensor, "scored vocab"]]:
        """The logits when `change` is added at position 0 alone, then at 1 alone, and so on."""
        model, base = self.model, self.trace
        positions = range(int(self.batch.scored.nonzero()[:, 1].max()) + 1)
        if layer < len(model.blocks) - 1:
            for pos in positions:
                here = (torch.arange(change.shape[1]) == pos)[:, None].to(change)
                yield self.shifted(layer, change * here)
            return

        # In the last layer, a position's q, k and v depend on it alone, so one run finds them all.
        # What remains is attention, from that position on.
        block, stream = model.blocks[layer], f"{layer}.resid"
        changed = model.run(
            base.tokens, edit(stream, lambda x: x + change), at=base.at, resume=base
        )
        queries = computed_positions(base, Site(layer, "q"))
        q, k, v = (base[f"{layer}.{kind}"] for kind in "qkv")
        new_q, new_k, new_v = (changed[f"{layer}.{kind}"] for kind in "qkv")
        resid, new_resid = (plus(take(run[stream], base.at), block.b_O) for run in (base, changed))
        keys, values, mask = k.clone(), v.clone(), take(self.mask, base.at)
        for pos in positions:
            later = slice(int((queries >= pos).any(0).byte().argmax()), None)
            here = (queries[:, later] == pos)[..., None].to(resid)
            keys[:, :, pos], values[:, :, pos] = new_k[:, :, pos], new_v[:, :, pos]
            asking = q[:, :, later].lerp(new_q[:, :, later], here[:, None])
            written = block.write(block.attend(asking, keys, mask[:, :, later]) @ values)
            logits = model.unembed(resid[:, later].lerp(new_resid[:, later], here) + written)
            yield self.batch.pick(torch.cat([base.logits[:, : later.start], logits], 1))
            keys[:, :, pos], values[:, :, pos] = k[:, :, pos], v[:, :, pos]

    @cached_property
    def mask(self) -> Tensor:
        return self.model.mask(self.trace.tokens)


def log_probabilities(
    logits: Float[Tensor, "*set scored vocab"],
) -> Float[Tensor, "*set vocab scored"]:
    """With the vocabulary first: torch's softmax is slow along a short last axis."""
    return logits.mT.contiguous().log_softmax(-2)


class Margin:
    """The logit of the clean answer, less that of the counterfactual's answer."""

    def __init__(self, clean: Batch, other: Batch) -> None:
        theirs = other.targets[clean.scored]
        self.pairs = torch.stack([clean.answers, torch.where(theirs < 0, clean.answers, theirs)], 1)

    def __call__(self, logits: Float[Tensor, "scored vocab"]) -> Float[Tensor, " scored"]:
        both = logits.gather(1, self.pairs.to(logits.device))
        return both[:, 0] - both[:, 1]


class Pair:
    """A clean run beside its counterfactual: the setting of every patching experiment."""

    def __init__(self, model: Transformer, clean: Batch, other: Batch) -> None:
        self.model, self.batch, self.margin = model, clean, Margin(clean, other)
        self.clean, self.other = Rerun(model, clean), Rerun(model, clean, other.tokens)
        self.logs = log_probabilities(self.clean.logits)
        self.probabilities, self.clean_margin = self.logs.exp(), self.margin(self.clean.logits)

    def kl(self, logits: Float[Tensor, "scored vocab"]) -> Float[Tensor, " scored"]:
        """KL(the clean run ‖ logits), in nats."""
        return (self.probabilities * (self.logs - log_probabilities(logits))).sum(0)

    def fall(self, logits: Float[Tensor, "scored vocab"]) -> Float[Tensor, " scored"]:
        """How far the margin is below the clean run's."""
        return self.clean_margin - self.margin(logits)

    def by_example(self, values: Float[Tensor, " scored"]) -> Float[Tensor, " batch"]:
        rows = self.batch.scored.nonzero()[:, 0].to(values.device)
        return values.new_zeros(len(self.batch)).index_add(0, rows, values)

    @cached_property
    def distance(self) -> Float[Tensor, " batch"]:
        """Each example's KL from its counterfactual: what a circuit of no edges loses."""
        return self.by_example(self.kl(self.other.logits))

    def rerouted(self, graph: EdgeGraph, cut: Tensor) -> Float[Tensor, "scored vocab"]:
        return self.clean.edited(graph.reroute(cut, self.other.trace))

    def edge_totals(
        self, graph: EdgeGraph, indices: Iterable[int] | None = None
    ) -> Float[Tensor, "2 edge"]:
        """The summed fall and KL when each edge is cut alone. Edges not in `indices` get 0."""
        totals = torch.zeros(2, len(graph), dtype=torch.float64)
        for index, logits in self.single_edges(graph, indices):
            totals[0, index] = float(self.fall(logits).sum())
            totals[1, index] = float(self.kl(logits).sum())
        return totals

    def single_edges(
        self, graph: EdgeGraph, indices: Iterable[int] | None = None
    ) -> Iterator[tuple[int, Float[Tensor, "scored vocab"]]]:
        """Each edge's index, and the logits when it alone is cut."""
        clean, n_layers = self.clean, self.model.config.n_layers

        def ends(index: int) -> tuple[str, int]:
            source, target = graph.edges[index]
            return source, n_layers if target == "logits" else split_target(target)[0]

        # All edges from one source into one layer read the same changed stream.
        chosen = range(len(graph)) if indices is None else indices
        for (source, layer), group in groupby(sorted(chosen, key=ends), ends):
            gap = self.other.trace[source] - clean.trace[source]
            if layer == n_layers:
                yield next(group), clean.shifted(layer, clean.at_logits(source, gap))
                continue
            normed = self.model.blocks[layer].norm(clean.trace[f"{layer}.resid"] + gap)
            for index in group:
                _, head, kind = split_target(graph.edges[index].target)
                z = clean.z(layer, head, {kind: clean.read(layer, head, kind, normed)})
                yield index, clean.shifted(layer + 1, clean.written(layer, head, z))
