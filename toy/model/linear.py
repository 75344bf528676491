"""The model as a linear map: what is left when attention and LayerNorm's scale are frozen."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from toy.model.trace import Trace
from toy.model.transformer import EPSILON, Norm, Transformer, plus


def fold(norm: Norm, W: Float[Tensor, "*head d_model out"]) -> Float[Tensor, "*head d_model out"]:
    """`W` with LayerNorm's centring and gain in it: norm(x) @ W = x @ fold / scale + constant."""
    W = W if norm.w is None else norm.w[:, None] * W
    return W - W.mean(-2, keepdim=True) if norm.active else W


def scale(norm: Norm, resid: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch 1"]:
    """What LayerNorm divides by."""
    if not norm.active:
        return torch.ones_like(resid[..., :1])
    return (
        (resid - resid.mean(-1, keepdim=True)).square().mean(-1, keepdim=True).add(EPSILON).sqrt()
    )


def constant(norm: Norm, W: Float[Tensor, "*head d_model out"], b: Tensor | None) -> Tensor:
    return plus(torch.zeros_like(W[..., 0, :]) if norm.b is None else norm.b @ W, b)


def logits_of_sums(
    model: Transformer,
    parts: Float[Tensor, "part row d_model"],
    weights: Float[Tensor, "sum part"],
) -> Float[Tensor, "sum row vocab"]:
    """`model.unembed` of many weighted sums of `parts`. Only a few are worth forming."""
    if len(weights) < len(parts):
        return model.unembed(torch.tensordot(weights, parts, 1))
    norm, W_U = model.norm, model.W_U
    each = fold(norm, W_U).T.contiguous() @ parts.mT
    logits = (weights @ each.flatten(1)).unflatten(1, each.shape[1:])
    if norm.active:  # a sum's variance is the sum of its parts' covariances
        centred = parts - parts.mean(-1, keepdim=True)
        products = torch.einsum("arm,brm->abr", centred, centred).flatten(0, 1)
        variance = (weights[:, None] * weights[..., None]).flatten(1) @ products / len(W_U)
        logits *= (variance.clamp(min=0) + EPSILON).rsqrt()[:, None]
    return logits.add_(constant(norm, W_U, model.b_U)[:, None]).mT


@dataclass(frozen=True)
class Frozen:
    """With `patterns` None, every head attends only to the position that it writes to."""

    model: Transformer
    scales: list[Tensor]  # one per layer, then the unembedding's
    patterns: list[Float[Tensor, "batch head query key"]] | None = None

    @staticmethod
    def of(trace: Trace) -> "Frozen":
        model = trace.model
        norms = [*(block.norm for block in model.blocks), model.norm]
        scales = [scale(norm, trace[f"{layer}.resid"]) for layer, norm in enumerate(norms)]
        return Frozen(model, scales, [trace[f"{i}.pattern"] for i in range(len(model.blocks))])

    def head(
        self, layer: int, head: int, x: Float[Tensor, "... d_model"]
    ) -> Float[Tensor, "... d_model"]:
        """What a head writes because of the part `x` of its input."""
        block = self.model.blocks[layer]
        v = x @ fold(block.norm, block.W_V[head]) / self.scales[layer]
        z = v if self.patterns is None else self.patterns[layer][:, head] @ v
        return z @ block.W_O[head]

    def layer(self, layer: int, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... d_model"]:
        """`x`, and all that the layer's heads make of it."""
        return sum((self.head(layer, head, x) for head in range(self.model.config.n_heads)), x)

    def logits(self, x: Float[Tensor, "... d_model"]) -> Float[Tensor, "... vocab"]:
        return x @ fold(self.model.norm, self.model.W_U) / self.scales[-1]

    def bias(self, like: Float[Tensor, "... d_model"]) -> Float[Tensor, "... vocab"]:
        """The logits that come from biases. Attention sums to 1, so it leaves a constant alone."""
        x = torch.zeros_like(like)
        for layer, block in enumerate(self.model.blocks):
            values = constant(block.norm, block.W_V, block.b_V)
            x = self.layer(layer, x) + plus(torch.einsum("hd,hdm->m", values, block.W_O), block.b_O)
        return self.logits(x) + constant(self.model.norm, self.model.W_U, self.model.b_U)
