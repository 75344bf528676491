"""An attention-only transformer. `Transformer.run` is the kit's only forward pass."""

from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor, nn

from toy.errors import ToyError
from toy.model.config import Config
from toy.model.trace import Edit, Trace

EPSILON = 1e-5
ALL = slice(None)


def zeros(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.zeros(shape))


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


def softmax(scores: Float[Tensor, "*batch key"]) -> Float[Tensor, "*batch key"]:
    keys = scores.shape[-1]
    if keys >= 16:
        return scores.softmax(-1)
    # Rows shorter than the processor's vectors take torch several times longer.
    return F.pad(scores, (0, 16 - keys), value=-torch.inf).softmax(-1)[..., :keys]


class Norm(nn.Module):
    """LayerNorm, or nothing in a model without it."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.active = config.layer_norm
        self.w = nn.Parameter(torch.ones(config.d_model)) if self.active and config.gains else None
        self.b = zeros(config.d_model) if self.active and config.biases else None

    def forward(self, x: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch d_model"]:
        return F.layer_norm(x, x.shape[-1:], self.w, self.b, EPSILON) if self.active else x


class Attention(nn.Module):
    """One layer's heads. Each reads from the stream, attends, and writes back."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        heads, d_model, d_head = config.n_heads, config.d_model, config.d_head
        self.norm = Norm(config)
        self.W_Q, self.W_K, self.W_V = (zeros(heads, d_model, d_head) for _ in "QKV")
        self.W_O = zeros(heads, d_head, d_model)
        self.b_Q, self.b_K, self.b_V = (
            zeros(heads, d_head) if config.biases else None for _ in "QKV"
        )
        self.b_O = zeros(d_model) if config.biases else None

    def read(
        self, kind: str, x: Float[Tensor, "batch #head pos d_model"], heads: slice = ALL
    ) -> Float[Tensor, "batch head pos d_head"]:
        """Queries, keys or values: `kind` is "q", "k" or "v"."""
        W, b = getattr(self, f"W_{kind.upper()}"), getattr(self, f"b_{kind.upper()}")
        if x.shape[1] > 1:
            read = einsum(x, W[heads], "b head pos model, head model dim -> b head pos dim")
            return plus(read, None if b is None else b[heads, None]).contiguous()
        # All heads read the same, so one large product serves them.
        stacked = rearrange(W[heads], "head model dim -> (head dim) model")
        read = F.linear(x.squeeze(1), stacked, None if b is None else b[heads].flatten())
        return rearrange(read, "b pos (head dim) -> b head pos dim", dim=W.shape[2]).contiguous()

    @staticmethod
    def attend(
        q: Float[Tensor, "batch head query d_head"],
        k: Float[Tensor, "batch head key d_head"],
        mask: Float[Tensor, "#batch 1 query key"],
    ) -> Float[Tensor, "batch head query key"]:
        return softmax(torch.add(mask, q @ k.mT, alpha=q.shape[-1] ** -0.5))

    def write(
        self, z: Float[Tensor, "batch head pos d_head"], heads: slice = ALL
    ) -> Float[Tensor, "batch pos d_model"]:
        """The sum of the heads' outputs."""
        W_O = rearrange(self.W_O[heads], "head dim model -> (head dim) model")
        return rearrange(z, "b head pos dim -> b pos (head dim)") @ W_O


class Transformer(nn.Module):
    """A config and weights, all zero until they are drawn, loaded or written by hand."""

    blocks: list[Attention]

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.path: Path | None = None  # the file that it was read from
        self.about: dict[str, Any] = {}  # a checkpoint's metadata: task, recipe, seed, metrics
        self.W_E = zeros(len(config.vocab), config.d_model)
        self.W_pos = zeros(config.n_ctx, config.d_model)
        self.blocks = nn.ModuleList(Attention(config) for _ in range(config.n_layers))  # type: ignore[assignment]
        self.norm = Norm(config)
        self.W_U = zeros(config.d_model, len(config.output_vocab))
        self.b_U = zeros(len(config.output_vocab)) if config.biases else None
        self.requires_grad_(False)

    def run(
        self,
        tokens: Int[Tensor, "batch pos"],
        *edits: Edit,
        at: Int[Tensor, "#batch query"] | None = None,
        resume: Trace | None = None,
    ) -> Trace:
        """Run the model, with `edits` applied on the way.

        Two arguments save work. `at` computes the last layer and the logits only at those
        positions. `resume` is a run of the same tokens, reused up to the first edited layer.
        """
        tokens = self.checked(tokens)
        trace = Trace(self, tokens, edits, at)
        if resume is None:
            start, resid = 0, F.embedding(tokens, self.W_E) + self.W_pos[: tokens.shape[1]]
        else:
            start = trace.inherit(resume)
            resid = resume[f"{start}.resid"]
        mask = self.mask(tokens)

        for layer in range(start, len(self.blocks)):
            block, tap = self.blocks[layer], partial(trace.tap, layer)
            queries = at if block is self.blocks[-1] else None
            stream = tap("resid", resid)[:, None]  # a head axis of 1: all heads read the same
            asking, normed = take(stream, queries), block.norm(stream)
            qkv = []
            for kind, shared in (("q", asking), ("k", stream), ("v", stream)):
                x = tap(f"{kind}_in", shared)
                qkv.append(tap(kind, block.read(kind, normed if x is stream else block.norm(x))))
            q, k, v = qkv
            pattern = tap("pattern", block.attend(q, k, take(mask, queries)))
            z = tap("z", pattern @ v)
            resid = asking.squeeze(1) + plus(block.write(z), block.b_O)

        if not self.blocks and resume is None:
            resid = take(resid, at)
        trace.logits = self.unembed(trace.tap(len(self.blocks), "resid", resid))
        return trace

    def forward(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "batch pos vocab"]:
        return self.run(tokens).logits

    def unembed(self, resid: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch vocab"]:
        return F.linear(self.norm(resid), self.W_U.T.contiguous(), self.b_U)

    def mask(self, tokens: Int[Tensor, "batch pos"]) -> Float[Tensor, "#batch 1 query key"]:
        """Added to the attention scores: 0 where a query may look, and -inf elsewhere."""
        length = tokens.shape[1]
        mask = self.W_E.new_full((1, 1, length, length), -torch.inf).triu(1)
        if limit := self.config.attention_mask:
            is_query, is_key = (
                torch.tensor([word in words for word in self.config.vocab]).to(tokens.device)[
                    tokens
                ]
                for words in (limit.queries, limit.keys)
            )
            mask = torch.where(is_query[:, None, :, None] & is_key[:, None, None], -torch.inf, mask)
        return mask

    def chunk_size(self, length: int) -> int:
        """How many examples to run at once, so that activations stay in the processor's cache."""
        c = self.config
        width = max(c.d_model, len(c.output_vocab), c.n_heads * max(c.d_head, length))
        return max(1, 2**19 // (length * width))

    def checked(self, tokens: Int[Tensor, "*batch pos"]) -> Int[Tensor, "batch pos"]:
        tokens = torch.atleast_2d(torch.as_tensor(tokens, device=self.W_E.device))
        if tokens.ndim != 2 or tokens.is_floating_point() or not tokens.numel():
            raise ToyError("Tokens must be whole numbers of shape [batch, position], not empty.")
        if tokens.shape[1] > self.config.n_ctx:
            raise ToyError(
                f"The input has {tokens.shape[1]} tokens, and this model reads at most "
                f"{self.config.n_ctx}. Shorten it."
            )
        low, high = tokens.aminmax()
        if low < 0 or high >= len(self.W_E):
            raise ToyError(f"Token ids must be from 0 to {len(self.W_E) - 1}; got {low} to {high}.")
        return tokens.long()


def take(
    x: Float[Tensor, "#batch *head pos dim"], at: Int[Tensor, "#batch query"] | None
) -> Float[Tensor, "batch *head query dim"]:
    """`x` at the positions `at`, which may differ by row. None means every position."""
    if at is None:
        return x
    if len(at) == 1:
        return x.index_select(-2, at[0].to(x.device))
    index = at.to(x.device).view(len(at), *[1] * (x.ndim - 3), -1, 1)
    x = x.expand(len(at), *x.shape[1:])
    return x.gather(-2, index.expand(*x.shape[:-2], -1, x.shape[-1]))
