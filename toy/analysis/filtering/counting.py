"""How does attention count?

The account under test: the matches compete for attention with a token that is always there.
Their share grows with their number, and the answer is read from that share.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from toy.analysis.filtering.outcomes import Outcomes
from toy.analysis.filtering.trials import Outcome, Trials, asked, at_end, same_lists
from toy.analysis.inputs import analysis
from toy.errors import ToyError
from toy.intervene.edits import edit
from toy.model.activations import Edit
from toy.model.transformer import Transformer
from toy.result import Block, Figure, Lines, Result, Table, listing, percent
from toy.tasks.examples import Flags
from toy.tasks.filter_prompts import LETTERED, Prompts
from toy.tasks.task import Task

MORE = "given the attention of n + 1: n + 1"
FEWER = "given the attention of n − 1: n − 1"
MADE_UP = "the first hidden, the rest given its attention: n"
WATCHED = 1024  # prompts at least, so that rare counts occur


@dataclass(repr=False)
class Counting(Result):
    heads: list[str]
    attention: dict[str, dict[int, float]]  # head: {matches in the list: attention on them}
    rest: dict[str, str]  # head: the kind of token that gets most of its other attention
    tests: Outcomes

    @property
    def holds(self) -> bool:
        return all(self.tests.conditions[name].mostly_top_token for name in (MORE, FEWER, MADE_UP))

    def summary(self) -> list[Block]:
        counts = list(self.attention[self.heads[0]])
        rows = [
            [head, *(percent(share, 0) for share in shares.values()), self.rest[head]]
            for head, shares in self.attention.items()
        ]
        more, fewer = (percent(self.tests.conditions[name].top_token, 0) for name in (MORE, FEWER))
        verdict = (
            "So the model reads the count from the matches' share of the attention."
            if self.holds
            else "So the matches' share of the attention does not explain how this model counts."
        )
        return [
            "Attention always sums to 100%, so a head can count by how it is divided. This is how "
            f"much {listing(self.heads)} gave to the items that fit, by their number:",
            Table(["head", *map(str, counts), "most of the rest goes to"], rows),
            "To test that, leave the list alone and raise the scores of two matches until they "
            "get the usual share of three. Over all counts, the top token is then one higher "
            f"{more} of the time, and with the scores lowered, one lower {fewer}. {verdict}",
        ]

    def describe(self) -> list[Block]:
        series = {
            head: (list(shares), list(shares.values())) for head, shares in self.attention.items()
        }
        chart = Lines("Attention on the matches", series, "matches in the list", "share")
        return [*self.summary(), self.tests.table(), Figure([chart])]


@analysis
def counting(
    model: Transformer,
    task: Task | None,
    heads: Sequence[str],
    *,
    order: str | None = None,
    examples: int = 256,
    seed: int = 0,
) -> Counting:
    """Where `heads` look as the count grows, and whether moving that attention moves the count."""
    heads = model.config.select(heads)
    task = asked(task, order, "count")
    if not heads:
        raise ToyError("Name at least one head that might count.")
    watched = same_lists(model, task, max(examples, WATCHED), seed, lambda p: p.answerable)
    counts = watched.destination.matches.sum(1)
    matching = marked(watched, watched.destination.matches)
    attention, rest = {}, {}
    for head in heads:
        pattern = at_end(watched.base, f"{head}.pattern")
        on_matches = (pattern * matching).sum(1)
        attention[head] = {int(n): float(on_matches[counts == n].mean()) for n in np.unique(counts)}
        rest[head] = most_attended(watched.destination, pattern * ~matching)

    def test(change: int, hide: bool = False, patched: bool = True) -> Outcome:
        def possible(prompts: Prompts) -> Flags:
            n = prompts.matches.sum(1)
            return np.asarray((n > hide) & np.isin(n + change, counts[counts > 0]))

        trials = same_lists(model, task, examples, seed, possible)
        wanted = trials.destination.matches.sum(1) + change
        usual = {head: torch.tensor([attention[head][n] for n in wanted]) for head in heads}
        edits = [reweighed(trials, head, usual[head], hide) for head in heads if patched]
        return trials.outcome(edits, torch.as_tensor(task.vocab.index("0") + wanted))

    tests = {
        MORE: test(+1),
        FEWER: test(-1),
        MADE_UP: test(0, hide=True),
        "no patch: n + 1": test(+1, patched=False),
    }
    return Counting(list(heads), attention, rest, Outcomes.of("With n matches, it says", tests))


def reweighed(trials: Trials, head: str, share: Float[Tensor, " trial"], hide: bool) -> Edit:
    """Hide the first match from `head`, if asked, and give the matches `share` of its attention."""
    prompts = trials.destination
    first = np.arange(prompts.matches.shape[1]) == prompts.chosen[:, None]
    added = -1e4 * marked(trials, first & hide)
    scores = at_end(trials.base, f"{head}.pattern").clamp(min=1e-30).log() + added
    matching = marked(trials, prompts.matches)
    # Adding x to the matches' scores adds x to the log-odds of attending to one of them.
    on_matches = scores.masked_fill(~matching, -torch.inf).logsumexp(1)
    elsewhere = scores.masked_fill(matching, -torch.inf).logsumexp(1)
    added = added + matching * (share.logit(1e-6) - (on_matches - elsewhere))[:, None]
    return add_to_scores(head, added, prompts)


def add_to_scores(head: str, added: Float[Tensor, "trial key"], prompts: Prompts) -> Edit:
    """Changes the last token's row of scores, and no other."""

    def change(scores: Float[Tensor, "trial query key"]) -> Tensor:
        row = torch.as_tensor(prompts.end).clamp(max=scores.shape[1] - 1)  # it may be the only one
        scores[torch.arange(len(row)), row] += added
        return scores

    return edit(f"{head}.scores", change)


def marked(trials: Trials, slots: Flags) -> Bool[Tensor, "trial pos"]:
    """The positions of the items in `slots`, and of their labels."""
    prompts = trials.destination
    marks = np.zeros(trials.base.tokens.shape, dtype=bool)
    row, slot = np.nonzero(slots)
    position = prompts.item_positions[row, slot]
    marks[row, position] = marks[row, position + (prompts.format[row] == LETTERED)] = True
    return torch.as_tensor(marks)


def most_attended(prompts: Prompts, pattern: Float[Tensor, "trial key"]) -> str:
    rows, start = torch.arange(len(pattern)), torch.as_tensor(prompts.question_start)
    places = {
        "“?”": start,
        "the question word": start + 1,
        "the category word": start + 2,
        "“:”": torch.as_tensor(prompts.end),
    }
    shares = {name: float(pattern[rows, place].sum()) for name, place in places.items()}
    shares["the rest of the list"] = float(pattern.sum()) - sum(shares.values())
    return max(shares, key=shares.__getitem__)
