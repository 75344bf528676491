"""Training options that several tasks' recipes share. `toy.training.recipe` explains each."""

from typing import Any

SOAP: dict[str, Any] = dict(optimizer="soap", embed_optimizer="soap", lr=0.01)

# As in the ARENA monthly problems: TransformerLens's start, Adam, weight decay, a falling rate.
PUBLISHED: dict[str, Any] = dict(
    gains=True, biases=True, embed_std=0.12, position_std=0.12, init_scale=0.8, output_scale=1,
    optimizer="adam", embed_optimizer="adam", lr=1e-3, embed_lr=1e-3, beta1=0.9, beta2=0.999,
    weight_decay=1e-3, embed_weight_decay=1e-3,
    batch=512, first_layer_rate=1, refresh=5, clip=0, warmup=0, cooldown=1, final_lr=0.1,
)  # fmt: skip
