"""Many small interventions on one batch, without repeating the work that they share."""

from collections.abc import Iterable
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from toy.intervene.edits import edit
from toy.model.trace import Edit
from toy.model.transformer import Transformer, take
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
        return self.batch.pick(self.model.run(trace.tokens, *edits, at=trace.at, resume=trace).logits)

    def written(self, layer: int, head: int, z: Float[Tensor, "batch pos d_head"]) -> Tensor:
        """How the stream changes if one head's z is replaced."""
        return (z - self.trace[f"{layer}.{head}.z"]) @ self.model.blocks[layer].W_O[head]

    def shifted(self, layer: int, change: Tensor) -> Float[Tensor, "scored vocab"]:
        """The logits when `change` is added to the stream that enters `layer`."""
        return self.edited([edit(f"{layer}.resid", lambda resid: resid + change)])

    def with_input(
        self, layer: int, head: int, kind: str, normed: Float[Tensor, "batch 1 pos d_model"]
    ) -> Float[Tensor, "scored vocab"]:
        """The logits when one head reads its q, k or v from `normed`. Its neighbours are not rerun."""
        block, own = self.model.blocks[layer], slice(head, head + 1)
        queries = self.trace.at if layer == len(self.model.blocks) - 1 else None
        parts = {name: self.trace[f"{layer}.{name}"][:, own] for name in ("q", "k", "v", "pattern")}
        parts[kind] = block.read(kind, take(normed, queries) if kind == "q" else normed, own)
        if kind != "v":
            parts["pattern"] = block.attend(parts["q"], parts["k"], take(self.mask, queries))
        z = parts["pattern"] @ parts["v"]
        return self.shifted(layer + 1, self.written(layer, head, z[:, 0]))

    @cached_property
    def mask(self) -> Tensor:
        return self.model.mask(self.trace.tokens)


def log_probabilities(logits: Float[Tensor, "*set scored vocab"]) -> Float[Tensor, "*set vocab scored"]:
    """With the vocabulary first: torch's softmax is several times slower along a short last axis."""
    return logits.mT.contiguous().log_softmax(-2)


def kl(reference: Float[Tensor, "vocab scored"], logits: Tensor) -> Float[Tensor, " scored"]:
    """KL(reference ‖ logits) in nats, where `reference` comes from `log_probabilities`."""
    return (reference.exp() * (reference - log_probabilities(logits))).sum(-2)


class Margin:
    """The logit of the clean answer, less that of the counterfactual's answer."""

    def __init__(self, clean: Batch, other: Batch) -> None:
        theirs = other.targets[clean.scored]
        self.pairs = torch.stack([clean.answers, torch.where(theirs < 0, clean.answers, theirs)], 1)

    def __call__(self, logits: Float[Tensor, "scored vocab"]) -> Float[Tensor, " scored"]:
        both = logits.gather(1, self.pairs.to(logits.device))
        return both[:, 0] - both[:, 1]
