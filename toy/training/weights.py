"""A model's weights under the names and shapes that TransformerLens uses."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from toy.errors import ToyError
from toy.model.config import Config
from toy.model.transformer import Transformer

OUTER = {
    "W_E": "embed.W_E",
    "W_pos": "pos_embed.W_pos",
    "norm.w": "ln_final.w",
    "norm.b": "ln_final.b",
    "W_U": "unembed.W_U",
    "b_U": "unembed.b_U",
}


def public_name(own: str) -> str:
    return OUTER.get(own) or re.sub(r"\.([Wb]_)", r".attn.\1", own.replace(".norm.", ".ln1."))


def to_tensors(model: Transformer) -> dict[str, Tensor]:
    """The whole set, with ones and zeros for the gains and biases that the model lacks."""
    whole = Transformer(replace(model.config, gains=True, biases=True)).to(model.W_E.dtype)
    whole.load_state_dict(model.state_dict(), strict=False)
    return {public_name(name): tensor for name, tensor in whole.state_dict().items()}


def shape_of(tensors: Mapping[str, Tensor], name: str, rank: int) -> torch.Size:
    if name not in tensors:
        raise ToyError(f"the tensor {name} is missing")
    if tensors[name].ndim != rank:
        raise ToyError(f"the tensor {name} has {tensors[name].ndim} axes, not {rank}")
    if not tensors[name].numel():
        raise ToyError(f"the tensor {name} is empty")
    return tensors[name].shape


def from_tensors(tensors: Mapping[str, Tensor], **settings: Any) -> Transformer:
    """The model that `tensors` describe. `settings` are the fields of Config they cannot show."""
    shape = partial(shape_of, tensors)
    layers = {name.split(".")[1] for name in tensors if name.startswith("blocks.")}
    n_heads, _, d_head = shape("blocks.0.attn.W_Q", 3) if layers else (1, 0, 1)
    sizes: dict[str, Any] = dict(n_layers=len(layers), n_heads=n_heads, d_head=d_head)
    sizes |= dict(n_ctx=shape("pos_embed.W_pos", 2)[0], d_model=shape("embed.W_E", 2)[1])
    layer_norm = any(re.search(r"\bln(1|_final)\.", name) for name in tensors)
    config = Config(**sizes, layer_norm=layer_norm, **settings)

    expected = to_tensors(Transformer(config))
    for name in sorted(expected.keys() | tensors.keys()):
        if name not in expected:
            raise ToyError(f"the tensor {name} is not part of an attention-only model")
        if shape(name, expected[name].ndim) != expected[name].shape:
            found, wanted = list(tensors[name].shape), list(expected[name].shape)
            raise ToyError(f"the tensor {name} has shape {found}, not {wanted}")
        if not tensors[name].is_floating_point() or not tensors[name].float().isfinite().all():
            raise ToyError(f"the tensor {name} does not hold finite floating-point numbers")

    # Gains of one and biases of zero are left out, which makes the model faster.
    changed = [name for name in expected if not torch.equal(tensors[name].float(), expected[name])]
    gains = any(name.endswith(".w") for name in changed)
    biases = any(re.search(r"\.b(_.)?$", name) for name in changed)
    model = Transformer(replace(config, gains=gains, biases=biases))
    model.load_state_dict({name: tensors[public_name(name)] for name in model.state_dict()})
    return model
