"""Three ways to turn a gradient into a step, for stacks of matrices.

They are written here because `torch.optim` takes a second to import and has no batched Muon:
on models this small, either costs more than the forward pass.
"""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor

from toy.model.transformer import Transformer
from toy.training.recipe import Recipe

Matrices = Float[Tensor, "*stack rows columns"]


class Adam:
    """Divides each entry's mean gradient by its recent size."""

    def __init__(self, like: Tensor, betas: tuple[float, float]) -> None:
        self.betas = betas
        self.state = {"mean": torch.zeros_like(like), "square": torch.zeros_like(like)}

    def __call__(self, gradient: Tensor, step: int) -> Tensor:
        beta1, beta2 = self.betas
        mean = self.state["mean"].lerp_(gradient, 1 - beta1)
        square = self.state["square"].lerp_(gradient * gradient, 1 - beta2)
        size = (square / (1 - beta2**step)).sqrt_().add_(1e-8)
        return (mean / size).div_(1 - beta1**step)


class Muon:
    """Sets the momentum's singular values near 1, so that weak directions are learned too."""

    def __init__(self, like: Matrices) -> None:
        self.state = {"mean": torch.zeros_like(like)}

    def __call__(self, gradient: Matrices, step: int) -> Matrices:
        x = gradient.lerp(self.state["mean"].lerp_(gradient, 0.1), 0.9)
        x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)
        tall = x.shape[1] > x.shape[2]  # the result is the same, but the smaller Gram is cheaper
        x = x.mT if tall else x
        for _ in range(4):  # Newton-Schulz, with Jordan et al.'s coefficients
            gram = x @ x.mT
            x = torch.baddbmm(
                x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
            )
        return x.mT.contiguous() if tall else x


class Soap(Adam):
    """Adam, run along the principal axes of recent gradients (Vyas et al., 2024)."""

    def __init__(self, like: Matrices, refresh: int) -> None:
        super().__init__(like, (0.9, 0.99))
        self.refresh = refresh
        for side, size in (("left", like.shape[-2]), ("right", like.shape[-1])):
            self.state[f"{side} gram"] = like.new_zeros(*like.shape[:-2], size, size)
            self.state[side] = self.state[f"{side} gram"] + torch.eye(size).to(like)

    def __call__(self, gradient: Matrices, step: int) -> Matrices:
        state = self.state
        state["left gram"].lerp_(gradient @ gradient.mT, 0.01)
        state["right gram"].lerp_(gradient.mT @ gradient, 0.01)
        if step % self.refresh == 0 or step < self.refresh:
            left, right = principal_axes(state["left gram"]), principal_axes(state["right gram"])
            turn_left, turn_right = left.mT @ state["left"], state["right"].mT @ right
            state["mean"] = turn_left @ state["mean"] @ turn_right
            state["square"] = turn_left.square() @ state["square"] @ turn_right.square()
            state["left"], state["right"] = left, right
        turned = super().__call__(state["left"].mT @ gradient @ state["right"], step)
        return state["left"] @ turned @ state["right"].mT


def principal_axes(gram: Matrices) -> Matrices:
    scaled = (gram / (gram.abs().amax((-1, -2), keepdim=True) + 1e-30)).cpu()  # MPS has no eigh
    axes: Tensor = torch.linalg.eigh(scaled + 1e-6 * torch.eye(gram.shape[-1]))[1]
    return axes.contiguous().to(gram.device)


class Optimizer:
    """Steps a model's weights. The attention matrices share one shape, so they go as a stack."""

    def __init__(self, model: Transformer, recipe: Recipe) -> None:
        self.recipe = recipe
        self.weights = {
            n: w for n, w in model.named_parameters() if recipe.positions or n != "W_pos"
        }
        attention = [name for name in self.weights if ".W_" in name]
        self.groups: list[tuple[list[str], Adam | Muon, str, float, float]] = []
        for names in filter(None, [attention, *([n] for n in self.weights if n not in attention)]):
            like = stack(names, [self.weights[name].detach() for name in names])
            kind, rate, decay = (
                (recipe.optimizer, recipe.lr, recipe.weight_decay)
                if names is attention
                else (recipe.embed_optimizer, recipe.embed_lr, recipe.embed_weight_decay)
            )
            rule: Adam | Muon = Adam(like, (recipe.beta1, recipe.beta2))
            if kind in ("muon", "soap") and "W_" in names[0]:
                rule = Muon(like) if kind == "muon" else Soap(like, recipe.refresh)
            self.groups.append((names, rule, kind, rate, decay))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], step: int) -> None:
        """`step` counts from 0."""
        by_name, share = dict(zip(self.weights, gradients, strict=True)), self.recipe.rate(step)
        stacks = [stack(names, [by_name[name] for name in names]) for names, *_ in self.groups]
        if self.recipe.clip:
            norm = torch.stack([gradient.norm() for gradient in stacks]).norm()
            stacks = [gradient * (self.recipe.clip / norm).clamp(max=1) for gradient in stacks]
        for (names, rule, kind, rate, decay), gradient in zip(self.groups, stacks, strict=True):
            weights = [self.weights[name] for name in names]
            if kind == "adam":  # plain Adam adds the decay to the gradient
                gradient, decay = gradient + decay * stack(names, weights), 0.0
            for name, weight, change in zip(names, weights, rule(gradient, step + 1), strict=True):
                view, size = stream_first(name, weight), share * rate
                if name.startswith("blocks.0.W_"):
                    size *= self.recipe.first_layer_rate
                if decay:
                    weight.mul_(1 - size * decay)
                view.sub_(change.view(view.shape), alpha=size)

    def state(self) -> dict[str, Tensor]:
        return {
            f"{names[0]}/{key}": t
            for names, rule, *_ in self.groups
            for key, t in rule.state.items()
        }


def stream_first(name: str, weight: Tensor) -> Tensor:
    """An attention matrix as [d_model, head, d_head]."""
    if ".W_" not in name:
        return weight
    return weight.permute(2, 0, 1) if name.endswith("W_O") else weight.transpose(0, 1)


def stack(names: Sequence[str], tensors: Sequence[Tensor]) -> Matrices:
    stacked = torch.stack([stream_first(name, t) for name, t in zip(names, tensors, strict=True)])
    return stacked.flatten(2) if stacked.ndim > 3 else stacked
