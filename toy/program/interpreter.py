"""Runs a program."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from toy.errors import ToyError
from toy.model.operations import causal_mask, softmax, take
from toy.program.language import Program
from toy.program.variables import HEAD, LOGITS, POS, TOKEN, inner, layer_of, route

type Values = Float[Tensor, "#batch pos value"]
type Queries = Int[Tensor, "#batch query"] | None
# For each head, the rows in which its output is that of the partner row: 0 and 1, 2 and 3, …
type Swaps = Mapping[str, Bool[Tensor, " batch"]]


@dataclass(frozen=True)
class ProgramRun:
    logits: Float[Tensor, "batch pos vocab"]
    attention: dict[str, Float[Tensor, "batch query key"]]  # by head
    variables: dict[str, Values]
    scales: dict[str, Float[Tensor, "batch pos 1"]]  # by layer


@dataclass
class Numbers:
    """A program's numbers as tensors, which may carry gradients."""

    tables: list[Tensor]  # one for each term
    bias: Tensor
    by_position: dict[str, Tensor]
    vectors: dict[str, dict[str, Tensor]]
    shares: dict[str, Tensor]

    @staticmethod
    def of(program: Program, dtype: torch.dtype = torch.float32) -> Numbers:
        def tensor(values: Any) -> Tensor:
            return torch.tensor(values, dtype=dtype)

        scales = program.scales.items()
        return Numbers(
            [tensor(program.table(term)) for term in program.terms],
            tensor(program.bias or [0.0] * len(program.output_vocab)),
            {layer: tensor(scale.by_position) for layer, scale in scales},
            {layer: {v: tensor(m) for v, m in scale.vectors.items()} for layer, scale in scales},
            {line: tensor(shares) for line, shares in program.shares.items()},
        )


def run(program: Program, tokens: Any, swap: str | None = None, other: Any = None) -> ProgramRun:
    tokens = checked(program, tokens)
    swaps, step = {}, 1
    if swap is not None:
        if not HEAD.fullmatch(str(swap)):
            raise ToyError(f"swap names one head, such as '1.0'. It is {swap!r}.")
        if other is None or (other := checked(program, other)).shape != tokens.shape:
            raise ToyError("A swap needs `other`: token ids of the same shape as `tokens`.")
        tokens, step = torch.stack([tokens, other], 1).flatten(0, 1), 2
        swaps = {swap: torch.ones(len(tokens), dtype=torch.bool)}
    result = execute(program, Numbers.of(program, torch.float64), tokens, swaps)

    def wanted(values: Tensor) -> Tensor:
        return values.expand(len(tokens), -1, -1)[::step].float()

    by_name = (result.attention, result.variables, result.scales)
    return ProgramRun(
        wanted(result.logits), *({k: wanted(v) for k, v in d.items()} for d in by_name)
    )


def execute(
    program: Program,
    numbers: Numbers,
    tokens: Int[Tensor, "batch pos"],
    swaps: Swaps,
    at: Queries = None,
) -> ProgramRun:
    """`at` saves work: the last layer and the logits are computed only at those positions."""
    length, dtype = tokens.shape[1], numbers.bias.dtype
    variables = {
        TOKEN: F.embedding(tokens, torch.eye(len(program.vocab), dtype=dtype)),
        POS: torch.eye(length, program.n_ctx, dtype=dtype)[None],
    }
    mask = attention_mask(program, tokens).to(dtype)
    attention: dict[str, Tensor] = {}
    scales: dict[str, Tensor] = {}
    tables: dict[str, list[tuple[Any, Any, Tensor]]] = {}
    for term, table in zip(program.terms, numbers.tables, strict=True):
        tables.setdefault(term.head, []).append((term.query, term.key, table))
    layers = [(layer, list(lines)) for layer, lines in groupby(program.lines, layer_of)]

    for layer, lines in layers:
        narrow = at if layer == layers[-1][0] else None
        read = LayerInput(program, numbers, layer, variables, tokens, narrow)
        scales |= read.scales
        for line in lines:
            wanted: dict[str, Tensor] = {}  # what the queries ask of each key variable
            for query, key, table in tables.get(line, []):
                asked = table[None] if query is None else read.rows(query, table)
                wanted[key] = wanted[key] + asked if key in wanted else asked
            scores = take(mask, narrow)
            for key, asked in wanted.items():
                scores = scores + read.columns(key, asked)
            pattern = softmax(scores)

            attention |= dict.fromkeys(program.heads_of(line), pattern)
            for variable in program.variables:
                if program.line_of(variable) == line:
                    share = swapped_share(program, numbers, variable, swaps)
                    variables[variable] = exchange(pattern @ read(inner(variable)), share)

    # The last layer's variables are at the positions `at` already.
    last = layers[-1][0] if layers else None
    narrowed = {v: x if layer_of(v) == last else take(x, at) for v, x in variables.items()}
    read = LayerInput(program, numbers, LOGITS, narrowed, tokens_at(tokens, at), None)
    logits = numbers.bias.expand(*narrowed[TOKEN].shape[:2], -1)
    for query, _, table in tables.get(LOGITS, []):
        logits = logits + read.rows(query, table)
    return ProgramRun(logits, attention, variables, scales | read.scales)


def tokens_at(tokens: Int[Tensor, "batch pos"], at: Queries) -> Int[Tensor, "batch query"]:
    return take(tokens[..., None], at)[..., 0]


class LayerInput:
    """The variables as one layer sees them: divided by its scale, if it has one."""

    def __init__(
        self,
        program: Program,
        numbers: Numbers,
        layer: str,
        variables: Mapping[str, Values],
        tokens: Int[Tensor, "batch pos"],
        at: Queries,
    ) -> None:
        self.variables, self.tokens, self.at = variables, tokens, at
        self.scale = program.scales.get(layer)
        self.everywhere: dict[str, Values] = {}
        self.narrowed: dict[str, Values] = {}
        self.scales = {}
        if self.scale:
            square = variables[POS] @ numbers.by_position[layer][:, None].square()
            if sides := [variables[v] @ vectors for v, vectors in numbers.vectors[layer].items()]:
                square = square + sum(sides[1:], sides[0]).square().sum(-1, keepdim=True)
            self.divisor = self.scales[layer] = square.sqrt()

    def divides(self, variable: str) -> bool:
        return self.scale is not None and (variable != POS or self.scale.divides_pos)

    def __call__(self, variable: str) -> Values:
        if variable not in self.everywhere:
            values = self.variables[variable]
            self.everywhere[variable] = values / self.divisor if self.divides(variable) else values
        return self.everywhere[variable]

    # Where a variable is one-hot, the two products below only pick rows or columns.

    def rows(self, query: str, table: Tensor) -> Float[Tensor, "#batch query column"]:
        """What each query makes of a table's rows."""
        if query == TOKEN and not self.divides(TOKEN):
            return F.embedding(tokens_at(self.tokens, self.at), table)
        if query not in self.narrowed:
            self.narrowed[query] = take(self(query), self.at)
        return self.narrowed[query] @ table

    def columns(
        self, key: str, asked: Float[Tensor, "#batch #query column"]
    ) -> Float[Tensor, "#batch #query key"]:
        """What each key makes of the columns that the queries ask for."""
        if key == POS and not self.divides(POS):
            return asked[..., : self.tokens.shape[1]]
        if key == TOKEN and not self.divides(TOKEN):
            picks = self.tokens[:, None].expand(-1, asked.shape[1], -1)
            return asked.expand(len(picks), -1, -1).gather(-1, picks)
        return asked @ self(key).mT


def swapped_share(program: Program, numbers: Numbers, variable: str, swaps: Swaps) -> Tensor | None:
    """How much of a variable, in each row, comes from the partner row."""
    maker, *_, source = route(variable)
    if maker not in numbers.shares:
        return swaps[maker][:, None, None] if maker in swaps else None
    shares = numbers.shares[maker]
    shares = shares if source == TOKEN else shares.mean(1, keepdim=True)
    heads = zip(program.merged[maker], shares, strict=True)
    parts = [swaps[head][:, None, None] * share for head, share in heads if head in swaps]
    return sum(parts[1:], parts[0]) if parts else None


def exchange(values: Values, share: Tensor | None) -> Values:
    if share is None or len(values) == 1:
        return values
    return torch.lerp(values, partners(values), share.to(values.dtype))


def partners(values: Values) -> Values:
    """Rows 1, 0, 3, 2, …"""
    return values.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)


def attention_mask(program: Program, tokens: Int[Tensor, "batch pos"]) -> Tensor:
    """0 where a query may look, and -inf elsewhere: [#batch, query, key]."""
    mask = causal_mask(tokens.shape[1], torch.float32, tokens.device)[0]
    if program.mask is None:
        return mask
    is_query, is_key = (
        torch.tensor([word in words for word in program.vocab])[tokens]
        for words in (program.mask.queries, program.mask.keys)
    )
    return torch.where(is_query[:, :, None] & is_key[:, None], -torch.inf, mask)


def checked(program: Program, tokens: Any) -> Int[Tensor, "batch pos"]:
    ids = None if isinstance(tokens, str) else torch.atleast_2d(torch.as_tensor(tokens))
    if ids is None or ids.ndim != 2 or ids.is_floating_point() or not ids.numel():
        raise ToyError("Give a program token ids, such as task.encode(text), or a batch of them.")
    if ids.shape[1] > program.n_ctx:
        raise ToyError(f"The input has {ids.shape[1]} tokens, and the limit is {program.n_ctx}.")
    if ids.min() < 0 or ids.max() >= len(program.vocab):
        raise ToyError(f"Token ids must be from 0 to {len(program.vocab) - 1}.")
    return ids.long().cpu()
