"""Takes the means from which the gated model measures its variables."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor

from toy.model.linear import scale
from toy.model.transformer import Stream, Transformer
from toy.program.centred import View, mean_by_position
from toy.program.exact import is_shortformer
from toy.program.scales import StandIn
from toy.program.trials import SwapTrials
from toy.program.variables import POS, TOKEN, route

type Weights = Float[Tensor, "batch pos"]  # how much each place counts in a mean
UNDIVIDED = 1.0


@dataclass(frozen=True)
class Layer:
    """What is fixed about a layer, or about the logits."""

    names: list[str]  # the variables that it may read
    queries: View
    keys: View
    raw: View  # what the stand-in for the scale reads
    stand_in: StandIn | None
    divides_pos: bool


def rows_at_once(model: Transformer, examples: SwapTrials) -> int:
    """Even, and fewer than in a plain run, since each variable has activations of its own."""
    return 2 * max(1, min(32, model.config.chunk_size(examples.tokens.shape[1]) // 8))


def streams(model: Transformer, examples: SwapTrials) -> list[Stream]:
    """The residual stream that enters each layer, and the final one."""
    sites = [f"{layer}.resid" for layer in range(model.config.n_layers + 1)]
    traces = (model.run(chunk.tokens) for chunk in examples.chunks(rows_at_once(model, examples)))
    by_chunk = [[trace[site] for site in sites] for trace in traces]
    return [torch.cat(parts) for parts in zip(*by_chunk, strict=True)]


class Centring:
    def __init__(self, model: Transformer, examples: SwapTrials, streams: list[Stream]) -> None:
        self.model, self.tokens, self.streams = model, examples.tokens, streams
        self.vectors: dict[str, Tensor] = {}  # what the layers so far have made
        self.present = examples.present.float()
        at = examples.at.expand(len(examples), -1)
        scored = torch.zeros_like(self.present).scatter(1, at, examples.scored.float())
        self.scored = scored + self.present / 1e3  # so that every position has a mean

    def layer(self, index: int, stand_in: StandIn | None) -> Layer:
        model, last = self.model, self.model.config.n_layers - 1
        resid = self.streams[index]
        true_scale = scale(model.norm if index > last else model.blocks[index].norm, resid)
        weights = self.scored if index > last else self.present
        unit = float((true_scale[..., 0] * weights).sum() / weights.sum())  # the mean scale

        stream, token = resid / unit, model.W_E / unit
        divisor: Tensor | float = UNDIVIDED
        raw = self.view(stream, token, unit, divisor, self.present)
        divides_pos = bool(stand_in and stand_in.rank and not is_shortformer(model))
        if not divides_pos:
            divisor = stand_in.on(stream) if stand_in else UNDIVIDED
            # Each token's embedding takes its usual share of the scale that is left out.
            counts = F.one_hot(self.tokens, len(token)) * weights[..., None]
            left_out = (counts * divisor / true_scale).sum((0, 1))
            usual = (left_out + 1e-6 / unit) / (counts.sum((0, 1)) + 1e-6)
            stream, token = resid / true_scale, model.W_E * usual[:, None]

        keys = self.view(stream, token, unit, divisor, self.present)
        # From the last layer on, only the queries at scored positions reach an answer.
        queries = self.view(stream, token, unit, divisor, self.scored) if index >= last else keys
        return Layer([TOKEN, POS, *self.vectors], queries, keys, raw, stand_in, divides_pos)

    def view(
        self, stream: Tensor, token: Tensor, unit: float, divisor: Tensor | float, weights: Weights
    ) -> View:
        """`stream` is what the variables should add up to, once they are divided by `divisor`."""
        config, embedded = self.model.config, token[self.tokens]
        centre = (embedded * weights[..., None]).sum((0, 1)) / weights.sum()
        pos = mean_by_position(stream - (embedded - centre) / divisor, weights, config.n_ctx)
        writes, means = {}, {}
        for name, z in self.vectors.items():
            layer, head = config.locate(route(name)[0])
            writes[name] = self.model.blocks[layer].W_O[head] / unit
            means[name] = mean_by_position(z / divisor, weights, config.n_ctx)
        return View(token - centre, pos, writes, means)
