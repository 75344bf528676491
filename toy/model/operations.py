"""The tensor operations of attention, in the forms that are quickest on a CPU."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from einops import einsum, rearrange
from jaxtyping import Float, Int
from torch import Tensor

ALL = slice(None)


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


@lru_cache(maxsize=2)
def causal_mask(
    length: int, dtype: torch.dtype, device: torch.device
) -> Float[Tensor, "1 1 query key"]:
    """0 up to each query, and -inf after it. All runs share it, so it must not be changed."""
    with torch.inference_mode(False):
        return torch.full((1, 1, length, length), -torch.inf, dtype=dtype, device=device).triu(1)


def softmax(scores: Float[Tensor, "*batch key"]) -> Float[Tensor, "*batch key"]:
    keys = scores.shape[-1]
    if keys >= 16:
        return scores.softmax(-1)
    # Rows shorter than the processor's vectors take torch several times longer.
    return F.pad(scores, (0, 16 - keys), value=-torch.inf).softmax(-1)[..., :keys]


def per_head(
    x: Float[Tensor, "batch #head pos d_model"],
    W: Float[Tensor, "head d_model d_head"],
    b: Float[Tensor, "head d_head"] | None,
    heads: slice = ALL,
) -> Float[Tensor, "batch head pos d_head"]:
    """x @ W + b, for each of `heads`."""
    W, b = W[heads], None if b is None else b[heads]
    if x.shape[1] > 1:
        product = einsum(x, W, "b head pos model, head model dim -> b head pos dim")
        return plus(product, None if b is None else b[:, None]).contiguous()
    # All heads read the same, so one large product serves them.
    stacked = rearrange(W, "head model dim -> (head dim) model")
    product = F.linear(x.squeeze(1), stacked, None if b is None else b.flatten())
    return rearrange(product, "b pos (head dim) -> b head pos dim", head=len(W)).contiguous()


def summed_over_heads(
    z: Float[Tensor, "batch head pos d_head"], W: Float[Tensor, "head d_head d_model"]
) -> Float[Tensor, "batch pos d_model"]:
    """(z @ W).sum(1), in one product."""
    side_by_side = rearrange(z, "b head pos dim -> b pos (head dim)")
    return side_by_side @ rearrange(W, "head dim model -> (head dim) model")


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
