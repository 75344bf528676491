"""Where does each head look, and does it copy what it sees?"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from jaxtyping import Bool
from torch import Tensor

from toy.analysis.data import Data
from toy.analysis.looks import Looks
from toy.errors import choose
from toy.model.linear import fold
from toy.model.transformer import Transformer
from toy.result import HIDDEN, Attention, Block, Figure, Heatmap, Result, Table
from toy.tasks.batch import Batch, output_ids
from toy.tasks.task import Task

ROLE_THRESHOLD = 0.5
# Scores that describe a pattern's shape rather than a place, with the level that names a role.
SHAPES = {"spread": ("broad", 0.85), "positional": ("fixed positions", 0.7)}
DISTANT = "distant_induction"  # its keys, less the query itself and the previous token
STANDARD = ("previous_token", "duplicate_token", "induction", "self", "first_position", "copying")


@dataclass(repr=False)
class Heads(Result):
    source: str
    heads: dict[str, dict[str, float | None]]
    roles: dict[str, str]
    favourites: dict[str, dict[str, float]]  # for heads of fixed positions: {"4 back": share}
    attention: Attention | None = field(metadata=HIDDEN)

    def score(self, head: str, name: str) -> float:
        own = self.heads[choose("head", head, self.heads)]
        return own[choose("score", name, own)] or 0.0

    def best(self, name: str) -> str:
        """The head with the highest score `name`."""
        return max(self.heads, key=lambda head: self.score(head, name))

    def with_role(self, role: str) -> list[str]:
        role = role.strip().lower().replace("_", " ")
        return [head for head, own in self.roles.items() if own == role]

    def describe(self) -> list[Block]:
        if not self.heads:
            return ["This model has no heads."]
        # Further scores are shown only where they name a role.
        every = next(iter(self.heads.values()))
        names = [n for n in every if n in STANDARD or n.replace("_", " ") in self.roles.values()]
        titles = [name.replace("_", " ") for name in names]
        rows = [
            [head, self.roles[head], *(self.heads[head][n] for n in names)] for head in self.heads
        ]
        fixed = [
            [head, ", ".join(f"{place} ({share:.0%})" for place, share in own.items())]
            for head, own in self.favourites.items()
            if own
        ]
        values = [[self.score(head, name) for name in names] for head in self.heads]
        chart = Heatmap(
            "Head scores", values, list(self.heads), titles, "", "head", limit=1, numbers=True
        )
        return [
            "The share of each head's attention that goes to each kind of position, on "
            f"{self.source}. Copying runs from 1 (it boosts the token that it sees) to -1 (it "
            "suppresses it).",
            Table(["head", "role", *titles], rows),
            *([Table(["head", "its fixed positions"], fixed)] if fixed else []),
            Figure([chart]),
            *([self.attention] if self.attention else []),
        ]


def heads(
    model: Transformer,
    task: Task | None = None,
    *,
    input: str | None = None,
    examples: int = 1000,
    seed: int = 0,
) -> Heads:
    """Each head's attention scores, copying score and role."""
    data, config = Data(model, task, examples, seed, input), model.config
    tallies = [Looks(config.n_heads, data.length) for _ in range(config.n_layers)]
    for batch in data.chunks():
        trace, places = model.run(batch.tokens), landmarks(model, task, batch)
        places[DISTANT] = places["induction"].tril(-2)
        for layer, tally in enumerate(tallies):
            # In the last layer, only scored positions reach an answer. Position 0 has no choice.
            queries = (batch.scored if layer == config.n_layers - 1 else batch.present).clone()
            queries[:, 0] = False
            tally.add(trace[f"{layer}.pattern"].cpu().float(), queries, places)

    scores, roles, favourites = {}, {}, {}
    for head in config.heads:
        layer, index = config.locate(head)
        own = tallies[layer].scores(index)
        distant = own.pop(DISTANT) or 0.0
        own["positional"] = tallies[layer].positional(index) if data.count > 1 else None
        scores[head] = own | {"copying": copying(model, layer, index)}
        roles[head] = role(own, distant)
        if roles[head] == "fixed positions":
            favourites[head] = tallies[layer].favourites(index)
    attention = None
    if data.words is not None and scores:
        attention = Attention(data.words, {head: trace[f"{head}.pattern"][0] for head in scores})
    source = data.source if task else data.subject  # only a task's scores depend on the answers
    return Heads(source, scores, roles, favourites, attention)


def landmarks(
    model: Transformer, task: Task | None, batch: Batch
) -> dict[str, Bool[Tensor, "batch query key"]]:
    """For each score, the keys that it counts."""
    tokens, vocab = batch.tokens, model.config.vocab
    position = torch.arange(tokens.shape[1])
    back = position[:, None] - position
    duplicate = (tokens[:, :, None] == tokens[:, None]) & (back > 0)
    places = {
        "previous_token": back == 1,
        "duplicate_token": duplicate,
        "induction": F.pad(duplicate, (1, -1)),  # one after an earlier copy of the current token
        "self": back == 0,
        "first_position": position == 0,
    }
    if task is not None:
        as_output = output_ids(task)[tokens]
        # These are about answering, so they count only where an answer is due.
        due = batch.scored[:, :, None]
        places["answer_token"] = due & (batch.targets[:, :, None] == as_output[:, None])
        for name, words in task.token_groups().items():
            places[name] = due & torch.tensor([word in words for word in vocab])[tokens][:, None]
    return {name: (keys & (back >= 0)).expand_as(duplicate) for name, keys in places.items()}


def copying(model: Transformer, layer: int, head: int) -> float | None:
    """Σλ / Σ|λ| over the eigenvalues of the head's token-to-logit matrix."""
    outputs = {word: i for i, word in enumerate(model.config.output_vocab)}
    shared = [(i, outputs[word]) for i, word in enumerate(model.config.vocab) if word in outputs]
    if len(shared) < 2:
        return None
    (rows, columns), block = torch.tensor(shared).T, model.blocks[layer]
    reads = model.W_E[rows] @ fold(block.norm, block.W_V[head])
    writes = block.W_O[head] @ fold(model.norm, model.W_U)[:, columns]
    # A shift of all logits changes nothing. And AB has the eigenvalues of the smaller BA.
    eigenvalues = torch.linalg.eigvals(((writes - writes.mean(1, keepdim=True)) @ reads).cpu())
    return float(eigenvalues.sum().real / eigenvalues.abs().sum().clamp(min=1e-12))


def role(scores: dict[str, float | None], distant_induction: float) -> str:
    """The first place that draws half of the attention, or else the pattern's shape."""
    for name, score in scores.items():
        # In ", pear ," the token after the last comma is also the previous one. That is no search.
        if name == "induction" and distant_induction < ROLE_THRESHOLD:
            continue
        label, level = SHAPES.get(name, (name.replace("_", " "), ROLE_THRESHOLD))
        if score is not None and score >= level:
            return label
    return "mixed"


def by_role(source: str, target: str, roles: Mapping[str, str]) -> str:
    """`0.1 → 1.0.k` as `L0 previous token → L1 induction (k)`, to compare between models."""

    def named(node: str) -> str:
        return f"L{node.partition('.')[0]} {roles[node]}" if node in roles else node

    head, _, kind = target.rpartition(".")
    return f"{named(source)} → " + (f"{named(head)} ({kind})" if head else target)
