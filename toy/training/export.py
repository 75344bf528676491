"""The way back into TransformerLens."""

import io
from typing import Any

import torch
from torch import Tensor

from toy.errors import ToyError
from toy.files import unused, write_atomically
from toy.model.transformer import EPSILON, Transformer
from toy.training.checkpoint import PathLike
from toy.training.weights import to_tensors


def to_transformer_lens(model: Transformer) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The arguments of a TransformerLens config, and the whole state dict that goes with it."""
    own = model.config
    if own.attention_mask:
        raise ToyError(
            "This model has an attention mask, which TransformerLens cannot apply, so its logits "
            "there would be wrong. Analyse it with toy."
        )
    config = dict(
        n_layers=own.n_layers,
        n_heads=own.n_heads,
        d_model=own.d_model,
        d_head=own.d_head,
        n_ctx=own.n_ctx,
        d_vocab=len(own.vocab),
        d_vocab_out=len(own.output_vocab),
        attn_only=True,
        normalization_type="LN" if own.layer_norm else None,
        positional_embedding_type="standard",
        attention_dir="causal",
        use_attn_scale=True,
        eps=EPSILON,
    )
    state = {name: tensor.cpu() for name, tensor in to_tensors(model).items()}
    for layer in range(own.n_layers):
        state[f"blocks.{layer}.attn.mask"] = torch.ones(own.n_ctx, own.n_ctx).tril().bool()
        state[f"blocks.{layer}.attn.IGNORE"] = torch.tensor(-torch.inf)
    return config, state


def export(model: Transformer, path: PathLike) -> None:
    """Writes a file for `torch.load`, with the keys config, state_dict, vocab and output_vocab."""
    path = unused(path)
    config, state = to_transformer_lens(model)
    words = {"vocab": list(model.config.vocab), "output_vocab": list(model.config.output_vocab)}
    buffer = io.BytesIO()
    torch.save({"config": config, "state_dict": state, **words}, buffer)
    write_atomically(path, buffer.getvalue())
