"""Examples with the model's answers to them, some with a head swapped. Programs must match both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from toy.errors import ToyError, choose
from toy.intervene.edits import edit
from toy.measures import kl
from toy.model.activations import Activations
from toy.model.linear import scale
from toy.model.operations import take
from toy.model.transformer import Transformer
from toy.program.interpreter import Queries, Swaps, partners
from toy.tasks.batch import Batch, covering
from toy.tasks.examples import Split
from toy.tasks.task import Task

NO_SWAP = -1
MOST_DRAWN = 200_000  # to find examples of a rare slice


@dataclass(frozen=True)
class SwapTrials:
    """Rows 0 and 1 are a pair, and so on. The two rows of a pair may exchange one head's output."""

    heads: Sequence[str]
    tokens: Int[Tensor, "batch pos"]
    present: Bool[Tensor, "batch pos"]
    swapped: Int[Tensor, " batch"]  # an index into `heads`, or NO_SWAP
    at: Int[Tensor, "#batch query"]  # positions that cover the scored ones
    scored: Bool[Tensor, "batch query"]
    targets: Int[Tensor, "batch query"]
    log_probs: Float[Tensor, "batch query vocab"]  # the model's

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Tensor | slice) -> SwapTrials:
        at = self.at if len(self.at) == 1 else self.at[rows]
        return SwapTrials(
            self.heads, self.tokens[rows], self.present[rows], self.swapped[rows], at,
            self.scored[rows], self.targets[rows], self.log_probs[rows],
        )  # fmt: skip

    def pairs(self, chosen: Int[Tensor, " pair"]) -> SwapTrials:
        return self[torch.stack([2 * chosen, 2 * chosen + 1], 1).flatten()]

    def chunks(self, rows: int) -> Iterator[SwapTrials]:
        return (self[start : start + rows] for start in range(0, len(self), rows))

    @property
    def clean(self) -> SwapTrials:
        return self[self.swapped == NO_SWAP]

    @property
    def queries(self) -> Queries:
        """`at`, or None if that is every position."""
        return None if self.at.shape[1] == self.tokens.shape[1] else self.at

    @property
    def swaps(self) -> Swaps:
        found = set(self.swapped.tolist()) - {NO_SWAP}
        return {self.heads[index]: self.swapped == index for index in found}

    def divergence(self, logits: Float[Tensor, "batch query vocab"]) -> Float[Tensor, " batch"]:
        """Each row's KL divergence from the model, summed over its scored positions."""
        return (kl(self.log_probs, logits.log_softmax(-1)) * self.scored).sum(1)

    def answer_logit(self, logits: Float[Tensor, "batch query vocab"]) -> Tensor:
        """How far `logits` lift the model's answers above the mean, in all."""
        lift = self.log_probs.exp() * (logits - logits.mean(-1, keepdim=True))
        return lift.sum(-1)[self.scored].sum()

    def agreement(self, logits: Float[Tensor, "batch query vocab"]) -> Int[Tensor, " batch"]:
        """At how many of each row's scored positions `logits` give an answer of the model's."""
        chosen = self.log_probs.gather(-1, logits.argmax(-1, keepdim=True))[..., 0]
        tied = chosen >= self.log_probs.amax(-1) - 1e-4  # rounding alone decides an exact tie
        return (tied & self.scored).sum(1)


@dataclass(frozen=True)
class Sampler:
    """Draws trials from a task, or from one slice of it."""

    model: Transformer
    task: Task
    slice: str | None
    seed: int

    def scored(self, batch: Batch) -> Bool[Tensor, "batch pos"]:
        if self.slice is None:
            return batch.scored
        return batch.slices[choose("slice", self.slice, batch.slices)]

    def draw(self, n: int, split: Split, paired: bool) -> list[Batch]:
        """`n` examples that have a scored position, and their counterfactuals if `paired`."""
        size = n
        while True:
            sample = self.task.pairs if paired else self.task.sample
            drawn = sample(size, self.seed, split)
            batches = list(drawn) if isinstance(drawn, tuple) else [drawn]
            rows = self.scored(batches[0]).any(1).nonzero()[:, 0]
            if len(rows) >= n or size >= MOST_DRAWN:
                break
            size = min(MOST_DRAWN, int(1.2 * size * n / max(len(rows), 1)))
        if len(rows) < min(n, 32):
            raise ToyError(
                f"Only {len(rows)} of {size:,} examples are in this slice: too few for a program."
            )
        return [batch[rows[torch.arange(n) % len(rows)]] for batch in batches]

    def trials(self, plain: int, swapped: int, split: Split, both: bool = True) -> SwapTrials:
        """`plain` pairs of unrelated examples, and `swapped` pairs that take the heads in turn.

        Unless `both`, a counterfactual only lends its head's output, and is not scored itself.
        """
        heads = self.model.config.heads
        examples = self.draw(2 * plain, split, paired=False)[0]
        pairs = [(examples[0::2], examples[1::2])]
        which = torch.full((plain,), NO_SWAP)
        if swapped and heads:
            clean, other = self.draw(swapped, split, paired=True)
            pairs.append((clean, other))
            which = torch.cat([which, torch.arange(swapped) % len(heads)])

        tokens, targets, present, scored = (
            torch.cat([torch.stack([get(a), get(b)], 1) for a, b in pairs])
            for get in (lambda b: b.tokens, lambda b: b.targets, lambda b: b.present, self.scored)
        )
        scored[plain:, 1] &= both
        length = int(scored.flatten(0, 1).any(0).nonzero().max()) + 1  # nothing later matters
        at = covering(scored.any(1))  # the same for both rows of a pair, so that they can swap
        at = torch.arange(length)[None] if at is None else at
        at = at if len(at) == 1 else at.repeat_interleave(2, 0)
        tokens, present = (x.flatten(0, 1)[:, :length] for x in (tokens, present))
        scored, targets = (take(x.flatten(0, 1)[..., None], at)[..., 0] for x in (scored, targets))
        which = which.repeat_interleave(2)
        logits = self.logits(tokens, which, at)
        few = slice(min(64, 2 * plain, self.model.config.chunk_size(length)))
        final = take(self.model.run(tokens[few])["final"], at[few])
        log_probs = logits.div_(scale(self.model.norm, final)[scored[few]].mean()).log_softmax(-1)
        return SwapTrials(heads, tokens, present, which, at, scored, targets, log_probs)

    def logits(self, tokens: Tensor, swapped: Tensor, at: Tensor) -> Tensor:
        model = self.model
        result = model.W_U.new_empty(len(tokens), at.shape[1], len(model.config.output_vocab))
        size = 2 * max(1, model.config.chunk_size(tokens.shape[1]) // 2)
        for index in swapped.unique().tolist():
            for rows in (swapped == index).nonzero()[:, 0].split(size):
                edits = []
                if index != NO_SWAP:
                    edits = [edit(f"{model.config.heads[index]}.z", partners)]
                run = Activations(model, tokens[rows], edits, at if len(at) == 1 else at[rows])
                final = model.through_layers(model.embed(run.tokens), run)
                # The last LayerNorm's scale only sets how sure the model is, so it is undone.
                result[rows] = model.unembed(final) * scale(model.norm, final)
        return result
