"""Lazy or eager: is the predicate applied at the end, or to each item as it is read?"""

from dataclasses import dataclass

import numpy as np
import torch

from toy.analysis.filtering.locate import asked, locate
from toy.analysis.filtering.outcomes import Share
from toy.analysis.filtering.trials import Trials, filter_task, run, transplant
from toy.intervene.edits import patch
from toy.model.transformer import Transformer
from toy.result import Bars, Block, Figure, Result, Table
from toy.tasks.task import Task


@dataclass(frozen=True)
class Tests:
    heads: list[str]
    causality: Share
    causality_later_heads: Share
    flag_following: Share
    no_patch: Share

    @property
    def verdict(self) -> str:
        lazy = max(self.causality.value, self.causality_later_heads.value)
        eager = self.flag_following.value
        if max(lazy, eager) < 0.5:
            return "neither"
        return "both" if min(lazy, eager) > 0.25 else "lazy" if lazy > eager else "eager"


@dataclass(repr=False)
class Strategy(Result):
    orders: dict[str, Tests]
    induced: bool  # an attention mask, not the data, decides

    def verdict(self, order: str) -> str:
        own = self.orders[order].verdict
        return f"{own} (induced)" if self.induced and own == "eager" else own

    def table(self) -> Table:
        def shown(share: Share) -> str:
            return "{:.2f} ({:.2f} to {:.2f})".format(share.value, *share.interval)

        rows = [
            [
                order,
                shown(t.causality),
                t.causality_later_heads.value,
                shown(t.flag_following),
                t.no_patch.value,
                self.verdict(order),
            ]
            for order, t in self.orders.items()
        ]
        return Table(
            ["question", "causality", "all later heads", "follows flags", "no patch", "strategy"],
            rows,
        )

    def chart(self, name: str = "This model") -> Bars:
        series = {
            "causality": [tests.causality.value for tests in self.orders.values()],
            "follows flags": [tests.flag_following.value for tests in self.orders.values()],
        }
        return Bars(
            name + " (induced)" * self.induced,
            [f"question {order}" for order in self.orders],
            series,
            percent=True,
        )

    def describe(self) -> list[Block]:
        return [self.table(), Figure([self.chart()])]


def flag_following(trials: Trials) -> Share:
    """At every layer, the list takes its stream from the same list under another predicate."""
    prompts = trials.destination
    start = 3 * prompts.before[:, None]  # a question is three tokens
    span = start + np.arange(trials.task.n_ctx)
    flagged = run(trials.model, trials.task, trials.moved)
    # Rows differ in length, so each one repeats its first position to fill the table.
    positions = torch.as_tensor(np.where(span < prompts.list_end[:, None], span, start))
    layers = range(trials.model.config.n_layers)
    return Share.of(
        *trials.outcome([patch(f"{layer}.resid", flagged, positions) for layer in layers])
    )


def strategy(
    model: Transformer,
    task: Task | None,
    *,
    examples: int = 256,
    seed: int = 0,
    located: dict[str, list[str]] | None = None,
) -> Strategy:
    """Both tests, in each order of question and list. `located` saves finding the heads again."""
    # First-layer queries cannot hold a predicate, since nothing has been moved yet.
    orders, later = {}, model.config.heads[model.config.n_heads :]
    for order in filter_task(task).orders:
        trials = Trials.draw(model, asked(task, order), examples, seed)
        heads = (
            located[order]
            if located and order in located
            else locate(model, task, order=order, seed=seed).heads
        )
        own, every, none = (
            Share.of(*trials.outcome(transplant(h, trials.donor))) for h in (heads, later, [])
        )
        orders[str(order)] = Tests(heads, own, every, flag_following(trials), none)
    return Strategy(orders, model.config.attention_mask is not None)
