"""Running a circuit by itself, at a cost that grows with its edges and not with the model.

It gives the logits of `keep_only`, by starting from the other end: everything is as in the
counterfactual's run, and each kept edge adds the difference that its source makes.
"""

from collections import defaultdict
from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor

from toy.intervene.graph import Edge, split_target
from toy.intervene.rerun import Pair


class Subgraph:
    """`edges` are in the graph's order. What they need is computed on demand, and once."""

    def __init__(self, pair: Pair, edges: Sequence[Edge]) -> None:
        self.pair, self.edges = pair, edges
        self.sources: dict[str, list[str]] = defaultdict(list)
        for source, target in edges:
            self.sources[target].append(source)
        self.known: dict[str, Tensor] = {}  # the results of `gap` and `input`, by their argument

    def pruned(self, edges: Sequence[Edge]) -> "Subgraph":
        """With only some of the edges. It shares all that the lost ones do not reach."""
        lost, stale = set(self.edges) - set(edges), set()
        for edge in self.edges:
            if edge in lost or edge.source in stale:
                stale |= {edge.target, edge.reader}
        smaller = Subgraph(self.pair, edges)
        smaller.known = {name: value for name, value in self.known.items() if name not in stale}
        return smaller

    def logits(self) -> Float[Tensor, "scored vocab"]:
        other = self.pair.other
        gaps = (other.at_logits(source, self.gap(source)) for source in self.sources["logits"])
        return self.pair.model.unembed(other.batch.pick(sum(gaps, other.trace["final"])))

    def gap(self, source: str) -> Float[Tensor, "batch pos d_model"]:
        """What `source` writes here, less what it writes in the counterfactual's run."""
        clean, other = self.pair.clean, self.pair.other
        if source not in self.known:
            if source == "embed":
                self.known[source] = clean.trace[source] - other.trace[source]
            else:
                layer, head = self.pair.model.config.locate(source)
                inputs = {kind: self.input(f"{source}.{kind}") for kind in "qkv"}
                self.known[source] = other.written(layer, head, clean.z(layer, head, inputs))
        return self.known[source]

    def input(self, target: str) -> Float[Tensor, "batch 1 pos d_head"]:
        """A head's queries, keys or values."""
        other = self.pair.other
        if not self.sources[target]:
            return other.trace[target][:, None]
        if target not in self.known:
            layer, head, kind = split_target(target)
            stream = sum(map(self.gap, self.sources[target]), other.trace[f"{layer}.resid"])
            normed = self.pair.model.blocks[layer].norm(stream)
            self.known[target] = other.read(layer, head, kind, normed)
        return self.known[target]
