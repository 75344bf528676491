"""Heads that do the same job become one line, and terms between the same variables one term."""

from collections.abc import Iterator, Sequence
from itertools import combinations, groupby

import numpy as np
import torch

from toy.program.interpreter import Numbers, execute
from toy.program.language import Place, Program, Scale, Term
from toy.program.trials import SwapTrials
from toy.program.usage import relevance
from toy.program.variables import POS, TOKEN, inner, layer_of, route, through

ALIKE = 0.5  # the share of their attention that two lines must have in common to be tried as one


def sums_to_one(program: Program, variable: str, reader: str) -> bool:
    """Whether no scale has divided a variable by the time that the head `reader` has it."""
    scale = program.scales.get(layer_of(reader))
    if scale and (variable != POS or scale.divides_pos):
        return False
    return variable in (TOKEN, POS) or sums_to_one(program, inner(variable), route(variable)[0])


def joined(program: Program) -> Program:
    """Adds up terms between the same variables, and puts a preference for keys into a table."""
    terms: dict[Place, Term] = {}
    for term in sorted(program.terms, key=lambda term: term.query is None):
        place = term.place
        if term.query is None:
            for other in terms.values():
                if (
                    (other.head, other.key) == (term.head, term.key)
                    and other.query is not None
                    and other.shape.name == "table"
                    and (other.query == POS or sums_to_one(program, other.query, other.head))
                ):
                    place = other.place
        if place in terms and (terms[place].query, terms[place].shape) == (term.query, term.shape):
            term = term.replace(weight=terms[place].weight + term.weight)
        elif place in terms:
            term = program.spelled_out(
                Term(*place, program.table(terms[place]) + program.table(term))
            )
        terms[place] = term
    return program.replace(terms=list(terms.values()))


def teams(program: Program, trials: SwapTrials) -> Iterator[list[str]]:
    """Lines that might be one: a layer whose heads matter in the same places, and then pairs."""
    run, matters = relevance(program, trials)
    overlaps = {}
    for _, group in groupby(program.lines, layer_of):
        lines = list(group)
        places = torch.stack([matters[line].mean(0) for line in lines])
        if len(lines) > 2 and torch.cosine_similarity(places[:, None], places, -1).min() > 0.85:
            yield lines
        for a, b in combinations(lines, 2):
            shared = torch.minimum(run.attention[a], run.attention[b]).sum(-1)
            weights = matters[a] + matters[b] + 1e-9
            overlaps[a, b] = float((shared * weights).sum() / weights.sum())
    for pair in sorted(overlaps, key=lambda pair: -overlaps[pair]):
        if overlaps[pair] > ALIKE:
            yield list(pair)


def merged(program: Program, lines: Sequence[str]) -> Program:
    """With one attention for all `lines`: that of the mean of their scores."""
    heads = sorted(head for line in lines for head in program.heads_of(line))
    terms = [
        term.replace(
            head=heads[0], weight=term.weight * len(program.heads_of(term.head)) / len(heads)
        )
        if term.head in lines
        else term
        for term in program.terms
    ]
    others = {line: team for line, team in program.merged.items() if line not in lines}
    return joined(program.replace(terms=terms, merged=others | {heads[0]: heads}))


def pooled(program: Program, line: str) -> Program:
    """The heads of a merged line make one set of variables, and terms that read those add up."""
    heads = program.merged[line]

    def renamed(variable: str) -> str:
        if variable in (TOKEN, POS):
            return variable
        maker = route(variable)[0]
        return through(line if maker in heads else maker, renamed(inner(variable)))

    terms, sizes = [], np.full((len(heads), len(program.vocab)), 1e-3)
    for term in program.terms:
        for axis, variable in enumerate((term.query, term.key)):
            for head in set(route(variable or "")) & set(heads):
                size = program.table(term).std(1 - axis)
                sizes[heads.index(head)] += (
                    size if route(str(variable))[-1] == TOKEN else size.mean()
                )
        query, key = (variable and renamed(variable) for variable in (term.query, term.key))
        terms.append(term.replace(query=query, key=key))
    scales = {}
    for layer, scale in program.scales.items():
        vectors: dict[str, list[list[float]]] = {}
        for variable, matrix in scale.vectors.items():
            vectors[renamed(variable)] = np.add(matrix, vectors.get(renamed(variable), 0)).tolist()
        scales[layer] = Scale(scale.by_position, vectors, scale.divides_pos)
    by_token = sizes / sizes.sum(0)
    if by_token.std(1).max() < 0.1:
        by_token = by_token.mean(1, keepdims=True)
    shares = {line: by_token.tolist()}
    return joined(program.replace(terms=terms, scales=scales, shares={**program.shares, **shares}))


def rebalanced(after: Program, before: Program, trials: SwapTrials) -> Program:
    """Where a variable now holds a token less than it did, its tables count that token more.

    Heads may share out the tokens among them. Their common attention then gives each token a part
    of what its own head gave it.
    """
    old, new = (execute(p, Numbers.of(p), trials.tokens, {}).variables for p in (before, after))
    matters = relevance(before, trials)[1]

    def ratio(variable: str | None) -> np.ndarray:
        if variable is None or variable not in before.variables or route(variable)[-1] == POS:
            return np.ones(1)
        weights = matters[before.line_of(variable)][..., None] + 1e-9
        a, b = ((run[variable] * weights).sum((0, 1)) / weights.sum() + 1e-3 for run in (old, new))
        return np.asarray((a / b).clamp(max=4).numpy())

    terms = [
        Term(
            term.head,
            term.query,
            term.key,
            ratio(term.query)[:, None] * after.table(term) * ratio(term.key),
        )
        for term in after.terms
    ]
    return after.replace(terms=terms)
