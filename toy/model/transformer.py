"""An attention-only transformer. Training and every analysis use this one forward pass.

`tap(name, value)` hands an activation to the run, which records it and may edit it.
"""

from collections.abc import Callable
from functools import cache
from math import sqrt
from pathlib import Path

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor, nn

from toy.allocator import keep_freed_memory
from toy.model.about import About
from toy.model.activations import Activations, Edit, Tap
from toy.model.config import Config
from toy.model.layout import Layout
from toy.model.operations import ALL, causal_mask, per_head, plus, softmax, summed_over_heads
from toy.model.trace import Trace

EPSILON = 1e-5

type Stream = Float[Tensor, "batch pos d_model"]
type HeadInput = Float[Tensor, "batch #head pos d_model"]
type HeadVectors = Float[Tensor, "batch head pos d_head"]


class Transformer(nn.Module):
    """A config and weights, all zero until they are drawn, loaded or written by hand."""

    blocks: list[Attention]
    about = About()  # a checkpoint's metadata: task, recipe, seed, metrics

    def __init__(self, config: Config) -> None:
        super().__init__()
        keep_freed_memory()
        self.config = config
        self.path: Path | None = None  # the file that it was read from
        self.about = {}
        self.tokenizer: Callable[[str], list[int]] | None = None  # of a language model

        self.W_E = zeros(len(config.vocab), config.d_model)
        self.W_pos = zeros(config.n_ctx, config.d_model)
        self.blocks = nn.ModuleList(Attention(config) for _ in range(config.n_layers))  # type: ignore[assignment]
        self.norm = Norm(config)
        self.W_U = zeros(config.d_model, len(config.output_vocab))
        self.b_U = zeros(len(config.output_vocab)) if config.biases else None
        self.requires_grad_(False)

    def run(
        self, tokens: Int[Tensor, "batch pos"], *edits: Edit, resume: Trace | None = None
    ) -> Trace:
        """Run the model with `edits`, and keep every activation.

        `resume` saves work, and changes no result: what that run shares with this one is reused.
        """
        trace = Trace(self, tokens, edits)
        resid = self.embed(trace.tokens)
        start, resid = trace.skip_shared_layers(resume, resid)
        resid = self.through_layers(resid, trace, start)
        trace.logits = self.unembed(resid)
        return trace

    def forward(
        self, tokens: Int[Tensor, "batch pos"], at: Int[Tensor, "#batch query"] | None = None
    ) -> Float[Tensor, "batch pos vocab"]:
        """The logits alone: at every position, or only `at` some, which is quicker."""
        run = Activations(self, tokens, at=at)
        resid = self.embed(run.tokens)
        resid = self.through_layers(resid, run)
        return self.unembed(resid)

    def embed(self, tokens: Int[Tensor, "batch pos"]) -> Stream:
        resid = F.embedding(tokens, self.W_E)
        if self.config.positions == "shortformer":  # only queries and keys see the positions
            return resid
        return resid + self.W_pos[: tokens.shape[1]]

    def through_layers(self, resid: Stream, run: Activations, start: int = 0) -> Stream:
        """Each layer reads the residual stream, and adds to it."""
        for layer in range(start, len(self.blocks)):
            block, layout, tap = self.blocks[layer], run.layout(layer), run.tap(layer)
            resid = tap("resid", resid)
            resid = layout.at_queries(resid) + block(resid, layout, tap)
        return run.finish(resid)

    def unembed(self, resid: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch vocab"]:
        return F.linear(self.norm(resid), self.W_U.T, self.b_U)

    def mask(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "#batch 1 query key"]:
        """Added to the attention scores: 0 where a query may look, and -inf elsewhere."""
        causal = causal_mask(tokens.shape[1], self.W_E.dtype, self.W_E.device)
        if (limit := self.config.attention_mask) is None:
            return causal
        is_query = torch.isin(tokens, tokens.new_tensor(self.config.ids(limit.queries)))
        is_key = torch.isin(tokens, tokens.new_tensor(self.config.ids(limit.keys)))
        barred = is_query[:, None, :, None] & is_key[:, None, None, :]
        return torch.where(barred, -torch.inf, causal)


class Attention(nn.Module):
    """One layer's heads. Each reads from the stream, attends, and writes back."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        heads, d_model, d_head = config.n_heads, config.d_model, config.d_head
        self.norm = Norm(config)
        self.W_Q = zeros(heads, d_model, d_head)
        self.W_K = zeros(heads, d_model, d_head)
        self.W_V = zeros(heads, d_model, d_head)
        self.W_O = zeros(heads, d_head, d_model)
        self.b_Q = zeros(heads, d_head) if config.biases else None
        self.b_K = zeros(heads, d_head) if config.biases else None
        self.b_V = zeros(heads, d_head) if config.biases else None
        self.b_O = zeros(d_model) if config.biases else None

    def forward(self, resid: Stream, layout: Layout, tap: Tap) -> Stream:
        """What the layer adds to the stream."""
        shared = resid[:, None]  # a head axis of 1: all heads read the same, unless an edit differs
        q_in = tap("q_in", layout.at_queries(shared))
        k_in = tap("k_in", shared)
        v_in = tap("v_in", shared)

        norm = cache(self.norm)  # mostly the three inputs are one tensor
        q = tap("q", self.queries(norm(q_in), layout))
        k = tap("k", self.keys(norm(k_in), layout))
        v = tap("v", self.values(norm(v_in), layout))

        scores = tap("scores", self.scores(q, k))
        pattern = tap("pattern", self.pattern(scores, layout))
        z = tap("z", pattern @ v)

        if tap.wants("out"):
            out = tap("out", z @ self.W_O)
            return plus(out.sum(1), self.b_O)
        return self.write(z)

    def queries(self, x: HeadInput, layout: Layout, heads: slice = ALL) -> HeadVectors:
        return per_head(plus(x, layout.query_positions), self.W_Q, self.b_Q, heads)

    def keys(self, x: HeadInput, layout: Layout, heads: slice = ALL) -> HeadVectors:
        return per_head(plus(x, layout.key_positions), self.W_K, self.b_K, heads)

    def values(self, x: HeadInput, layout: Layout, heads: slice = ALL) -> HeadVectors:
        return per_head(x, self.W_V, self.b_V, heads)

    def scores(self, q: HeadVectors, k: HeadVectors) -> Float[Tensor, "batch head query key"]:
        return (q @ k.mT).div_(sqrt(q.shape[-1]))

    def pattern(
        self, scores: Float[Tensor, "batch head query key"], layout: Layout
    ) -> Float[Tensor, "batch head query key"]:
        return softmax(scores + layout.mask)

    def write(self, z: HeadVectors) -> Stream:
        """The sum of the heads' outputs, z @ W_O, without forming each one."""
        return plus(summed_over_heads(z, self.W_O), self.b_O)


class Norm(nn.Module):
    """LayerNorm, or nothing in a model without it."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.active = config.layer_norm
        self.w = nn.Parameter(torch.ones(config.d_model)) if self.active and config.gains else None
        self.b = zeros(config.d_model) if self.active and config.biases else None

    def forward(self, x: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch d_model"]:
        return F.layer_norm(x, x.shape[-1:], self.w, self.b, EPSILON) if self.active else x


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))
