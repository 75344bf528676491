"""The model with a gate on every term: a number that multiplies it, and that starts at 1.

It works with the heads' own queries and keys, one for each variable, and never forms a table.
Mixing the keys by the gates makes all of a head's terms one product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from einops import einsum, rearrange
from jaxtyping import Float
from torch import Tensor

from toy.model.linear import constant, fold
from toy.model.operations import softmax, take
from toy.model.transformer import Stream, Transformer
from toy.program.centred import Reading, Vectors
from toy.program.exact import position_embeddings
from toy.program.means import Centring, Layer, rows_at_once
from toy.program.scales import StandIn
from toy.program.trials import SwapTrials
from toy.program.variables import POS, TOKEN, inner, route, through

type Gates = list[Tensor]  # [head, query variable, key variable] for each layer, then [variable]


@dataclass
class Plan:
    """The part of a layer that is still open."""

    heads: list[int]  # those whose output is read
    queries: list[int]
    keys: list[int]
    values: list[int]
    readings: dict[str, Reading] = field(default_factory=dict)


class Gated:
    def __init__(
        self,
        model: Transformer,
        examples: SwapTrials,
        streams: list[Stream],
        stand_ins: Sequence[StandIn | None],
    ) -> None:
        """Takes the means, layer by layer, on `examples`, whose `streams` are given."""
        self.model, self.layers = model, list[Layer]()
        config, means = model.config, Centring(model, examples, streams)
        for index, stand_in in enumerate(stand_ins):
            self.layers.append(means.layer(index, stand_in))
            names = self.layers[-1].names
            everything = list(range(len(names)))
            plan = Plan(list(range(config.n_heads)), everything, everything, everything)
            self.prepare(index, plan, set(names))
            gates = torch.ones(config.n_heads, len(names), len(names))
            made, size = [], rows_at_once(model, examples)
            for start in range(0, len(examples), size):
                rows = slice(start, start + size)
                vectors = {name: z[rows] for name, z in means.vectors.items()}
                made.append(self.attend(index, plan, gates, examples[rows], vectors, None))
            means.vectors |= {name: torch.cat([part[name] for part in made]) for name in made[0]}
        self.layers.append(means.layer(config.n_layers, None))

    def open_gates(self) -> Gates:
        heads = self.model.config.n_heads
        sizes = [len(layer.names) for layer in self.layers]
        return [*(torch.ones(heads, size, size) for size in sizes[:-1]), torch.ones(sizes[-1])]

    def narrow(self, gates: Gates) -> None:
        """Closes the gates that no longer reach the logits, and plans to compute only the rest."""
        config, last = self.model.config, self.layers[-1]
        self.logit_terms = gates[-1].nonzero()[:, 0].tolist()
        needed = {last.names[index] for index in self.logit_terms}
        names = [last.names[index] for index in self.logit_terms]
        self.unembed = last.queries.reading(names, fold(self.model.norm, self.model.W_U))
        self.plans: list[Plan] = []
        for index in reversed(range(config.n_layers)):
            names = self.layers[index].names
            made = [v for v in needed if route(v)[0].startswith(f"{index}.")]
            heads = sorted({config.locate(route(v)[0])[1] for v in made})
            gates[index][[h for h in range(config.n_heads) if h not in heads]] = 0
            is_open = gates[index] != 0
            queries, keys = (is_open.any(0).any(axis).nonzero()[:, 0].tolist() for axis in (1, 0))
            values = sorted({names.index(inner(v)) for v in made})
            needed |= {names[i] for i in (*queries, *keys, *values)}
            self.plans.insert(0, Plan(heads, queries, keys, values))
        self.needed = needed | {TOKEN, POS}
        for index, plan in enumerate(self.plans):
            self.prepare(index, plan, self.needed)

    def prepare(self, index: int, plan: Plan, needed: set[str]) -> None:
        layer = self.layers[index]
        if not plan.heads:
            return
        for kind, view, chosen in (
            ("q", layer.queries, plan.queries),
            ("k", layer.keys, plan.keys),
            ("v", layer.keys, plan.values),
        ):
            W, extra = (
                rearrange(matrix[plan.heads], "head row dim -> row (head dim)")
                for matrix in self.weights(index, kind)
            )
            plan.readings[kind] = view.reading([layer.names[i] for i in chosen], W, extra)
        if layer.stand_in and layer.stand_in.rank:
            names = [name for name in layer.names if name in needed]
            plan.readings["scale"] = layer.raw.reading(names, layer.stand_in.sides)

    def weights(
        self, index: int, kind: str
    ) -> tuple[Float[Tensor, "head d_model d_head"], Float[Tensor, "head n_ctx d_head"]]:
        """What reads the stream, and what each position adds to the result after LayerNorm."""
        block = self.model.blocks[index]
        W = {"q": block.W_Q, "k": block.W_K, "v": block.W_V}[kind]
        extra = position_embeddings(self.model)[1] @ W * (kind != "v")
        if kind != "q":
            return fold(block.norm, W), extra
        extra = extra + constant(block.norm, W, block.b_Q)[:, None]
        return fold(block.norm, W) / W.shape[-1] ** 0.5, extra / W.shape[-1] ** 0.5

    def attend(
        self,
        index: int,
        plan: Plan,
        gates: Tensor,
        trials: SwapTrials,
        vectors: Vectors,
        at: Tensor | None,
    ) -> dict[str, Tensor]:
        """The variables that one layer makes."""
        layer, tokens, heads = self.layers[index], trials.tokens, len(plan.heads)
        divisor = None
        if layer.stand_in:
            sides = plan.readings["scale"](tokens, vectors).sum(0) if layer.stand_in.rank else None
            divisor = layer.stand_in.length(sides, tokens.shape[1])

        def read(kind: str, at: Tensor | None = None) -> Tensor:
            values = plan.readings[kind](tokens, vectors, at, divisor, layer.divides_pos)
            return values.unflatten(-1, (-1, self.model.config.d_head))

        scores = take(self.model.mask(tokens)[:, 0], at).expand(heads, len(tokens), -1, -1)
        if plan.keys:
            gates = gates[plan.heads][:, plan.queries][:, :, plan.keys]
            q, k = read("q", at), read("k")
            if q.numel() <= k.numel() or len(k) < len(q):
                q = einsum(gates, q, "head u v, u b i head d -> head b i v d").flatten(3)
                k = rearrange(k, "v b j head d -> head b j (v d)")
            else:
                k = einsum(gates, k, "head u v, v b j head d -> head b j u d").flatten(3)
                q = rearrange(q, "u b i head d -> head b i (u d)")
            scores = scores + q @ k.mT
        z = softmax(scores) @ rearrange(read("v"), "v b j head d -> head b j (v d)")

        numbers = index * self.model.config.n_heads + torch.tensor(plan.heads)
        rows = torch.arange(heads * len(tokens))
        swapped = (trials.swapped == numbers[:, None]).flatten()
        z = z.flatten(0, 1).index_select(0, rows ^ swapped).unflatten(0, (heads, -1))
        return {
            through(f"{index}.{head}", layer.names[value]): vector
            for head, of_head in zip(plan.heads, z, strict=True)
            for value, vector in zip(plan.values, of_head.chunk(len(plan.values), -1), strict=True)
        }

    def logits(self, gates: Gates, trials: SwapTrials) -> Float[Tensor, "batch query vocab"]:
        vectors: dict[str, Tensor] = {}
        at = trials.queries
        for index, plan in enumerate(self.plans):
            if plan.heads:
                narrow = at if plan is self.plans[-1] else None
                vectors |= self.attend(index, plan, gates[index], trials, vectors, narrow)
        logits = self.logit_bias().expand(trials.log_probs.shape)
        if not self.logit_terms:
            return logits
        parts = self.unembed(trials.tokens, vectors, at)
        return logits + torch.tensordot(gates[-1][self.logit_terms], parts, 1)

    def logit_bias(self) -> Tensor:
        return constant(self.model.norm, self.model.W_U, self.model.b_U)
