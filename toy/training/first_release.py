"""The options of release 0.1.0, whose runs did not record which options were asked for.

With these, a command that made a run or a sweep then still finds it, however the recipes have
been tuned since. This is a record: tuning never changes it.
"""

from collections.abc import Mapping
from typing import Any

from toy.options import names
from toy.tasks.function import FunctionTask
from toy.tasks.task import Task

# fmt: off
USUAL: dict[str, Any] = dict(
    seed=0, layers=2, heads=4, d_model=64, d_head=16, layer_norm=True, gains=False, biases=False,
    positions=True, mask_queries=(), mask_keys=(), steps=1500, batch=64, optimizer="muon", lr=0.02,
    first_layer_rate=1.0, weight_decay=0.05, embed_optimizer="adamw", embed_lr=0.01,
    embed_weight_decay=0.0, beta1=0.8, beta2=0.95, refresh=5, clip=0.0, warmup=20, cooldown=0.6,
    final_lr=0.0, embed_std=0.3, position_std=0.3, init_scale=1.0, output_scale=0.0, snapshots=0,
)
SOAP: dict[str, Any] = dict(optimizer="soap", embed_optimizer="soap", lr=0.01)
PUBLISHED: dict[str, Any] = dict(
    gains=True, biases=True, embed_std=0.12, position_std=0.12, init_scale=0.8, output_scale=1,
    optimizer="adam", embed_optimizer="adam", lr=1e-3, embed_lr=1e-3, beta1=0.9, beta2=0.999,
    weight_decay=1e-3, embed_weight_decay=1e-3,
    batch=512, first_layer_rate=1, refresh=5, clip=0, warmup=0, cooldown=1, final_lr=0.1,
)
RECIPES: dict[str, dict[str, dict[str, Any]]] = {
    "motif": {
        "default": dict(
            heads=2, d_model=48, d_head=24, batch=40, steps=700, warmup=60, cooldown=0.8,
            lr=0.06, first_layer_rate=0.55, weight_decay=0.06, embed_lr=0.06,
            embed_std=0.2, position_std=0.35, output_scale=0.5,
        ),
        "shipped": dict(
            batch=64, steps=2500, warmup=20, cooldown=0.9,
            lr=0.03, first_layer_rate=1, weight_decay=0.02, embed_lr=0.03,
            embed_std=0.3, position_std=0.3, output_scale=0,
        ),
        "published": PUBLISHED | dict(
            d_model=64, d_head=32, batch=64, steps=4000, lr=3e-3, embed_lr=3e-3
        ),
    },
    "first-unique": {
        "default": SOAP | dict(
            heads=3, d_model=48, d_head=16, steps=1100, warmup=220, refresh=10,
            lr=0.015, first_layer_rate=0.4, embed_lr=0.02, init_scale=0.12,
        ),
        "shipped": SOAP | dict(
            steps=2500, warmup=250, refresh=5, first_layer_rate=1, embed_lr=0.01, init_scale=1
        ),
        "published": PUBLISHED | dict(d_model=42, d_head=14, steps=9800),
    },
    "addition": {
        "default": SOAP | dict(
            heads=3, d_model=48, d_head=16, batch=80, steps=3400, warmup=1200, cooldown=0.5,
            lr=0.0065, first_layer_rate=2.7, weight_decay=0.04, embed_lr=0.04, clip=0.01,
            refresh=10, embed_std=0.4, position_std=0.2, init_scale=0.12, nines=0.25, zeros=0.3,
        ),
        "shipped": dict(
            d_model=96, batch=64, steps=9000, warmup=3000, refresh=5, seed=1, zeros=0,
            lr=0.008, first_layer_rate=1, weight_decay=0.05, embed_lr=0.02,
            embed_std=0.3, position_std=0.3, init_scale=1,
        ),
        "published": PUBLISHED | dict(
            d_model=48, d_head=24, steps=19_600, lr=2e-3, embed_lr=2e-3, final_lr=0.05,
            nines=0, zeros=0,
        ),
    },
    "filter": {
        "default": dict(
            heads=6, d_model=64, d_head=16, batch=96, steps=2500, lr=0.015, weight_decay=0.3,
            embed_optimizer="soap", emphasis=(1, 2, 1.5, 1.5, 4, 0.7), running=False,
        ),
        "shipped": dict(steps=4500, seed=1),
        "eager": dict(
            questions=("which", "first", "count", "any"), running=True,
            heads=2, d_head=32, steps=2000, weight_decay=0.1,
        ),
        "published": PUBLISHED | dict(steps=10_000),
    },
    "statements": {"default": dict(heads=1, d_head=48, batch=96, steps=1500, weight_decay=0.1)},
    "champion": {
        "default": dict(
            layers=1, heads=4, d_model=32, d_head=16, steps=600,
            optimizer="adam", lr=0.01, weight_decay=0.01,
        ),
    },
    "trail": {"default": SOAP | dict(heads=3, d_model=32, d_head=12, steps=1000, weight_decay=0.3)},
    "ledger": {"default": dict(heads=4, d_model=40, d_head=12, steps=600, weight_decay=0.2)},
}
# fmt: on

# Options that built-in tasks gained later, at the values that do what was done then.
ADDED_SINCE: dict[str, dict[str, Any]] = {
    "filter": {"soft_targets": False},
    "first-unique": {"repeats": 0.0},
    "motif": {"doubles": 0.0, "soft_targets": False},
}


def options_added_since(cls: type[Task]) -> dict[str, Any]:
    if issubclass(cls, FunctionTask):
        return {"balanced": False}
    added = ADDED_SINCE.get(cls.name, {}) if cls.__module__.startswith("toy.") else {}
    return {name: value for name, value in added.items() if name in names(cls)}


def recipes_then(cls: type[Task]) -> Mapping[str, Mapping[str, Any]]:
    """The task's recipes as they were, with the default one spelled out."""
    recipes = RECIPES.get(cls.name, {}) if cls.__module__.startswith("toy.") else cls.recipes
    return {
        **recipes,
        "default": {**USUAL, **options_added_since(cls), **recipes.get("default", {})},
    }
