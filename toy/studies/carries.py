"""Where an adding model keeps a carry, and how it lets one cascade through a nine."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator

from toy.intervene.edits import edit, patch
from toy.model.trace import Edit, Trace
from toy.result import Figure, Heatmap, Table, listing, percent
from toy.studies.story import Setting, Story
from toy.tasks.batch import Batch
from toy.tasks.task import Ints, Stream, generator

BELOW, NINE, ABOVE = (0, 8), (9, 9), (10, 18)  # ranges of a column's sum
CLEAR = 0.8  # an intervention that works this often supports a claim
MAX_COLUMNS = 4  # of the sum's digits, the last ones that can receive a carry

Operands = tuple[Ints, Ints]


def with_sum(operands: Operands, column: int, sums: tuple[int, int], rng: Generator) -> Operands:
    """The same numbers, with one column drawn again so that its sum lies in `sums`."""
    allowed = np.array(
        [(x, y) for x in range(10) for y in range(10) if sums[0] <= x + y <= sums[1]]
    )
    a, b = operands[0].copy(), operands[1].copy()
    a[:, column], b[:, column] = rng.choice(allowed, len(a)).T
    return a, b


@dataclass
class Sums:
    """Sums, seen from the position that predicts one digit."""

    batch: Batch
    position: int
    trace: Trace

    @staticmethod
    def of(setting: Setting, operands: Operands, column: int) -> "Sums":
        batch = setting.task.batch(setting.task.write_out(*operands))
        position = 2 * setting.task.digits + 1 + column
        return Sums(batch, position, setting.model.run(batch.tokens, at=torch.tensor([[position]])))

    def says(self, answers_of: "Sums", *edits: Edit) -> float:
        """How often this run, edited, gives the digit that is right for `answers_of`."""
        trace = self.trace.model.run(self.batch.tokens, *edits, at=self.trace.at, resume=self.trace)
        return float(
            (trace.logits[:, 0].argmax(-1) == answers_of.batch.targets[:, self.position])
            .float()
            .mean()
        )


def columns_with_room(setting: Setting, later: int) -> range:
    return range(setting.task.digits - later)[-MAX_COLUMNS:]


def carry_section(setting: Setting, story: Story) -> None:
    rng, config = generator(Stream.EVALUATION, setting.seed), setting.model.config
    last = config.n_layers - 1
    into: dict[str, list[float]] = {}
    out: dict[str, list[float]] = {}
    columns = columns_with_room(setting, 1)
    for column in columns:
        base = setting.task.draw_operands(min(setting.examples, 256), rng)
        plain, carried = (
            Sums.of(setting, with_sum(base, column + 1, sums, rng), column)
            for sums in (BELOW, ABOVE)
        )
        here = plain.position
        sites: dict[str, tuple[str, int | slice]] = {head: (head, here) for head in config.heads}
        sites["stream, here"] = (f"{last}.resid", here)
        sites["stream, earlier positions"] = (f"{last}.resid", slice(0, here))
        for name, (site, pos) in sites.items():
            into.setdefault(name, []).append(plain.says(carried, patch(site, carried.trace, pos)))
            out.setdefault(name, []).append(carried.says(plain, patch(site, plain.trace, pos)))

    both = {name: np.minimum(into[name], out[name]) for name in into}
    makers = [
        f"{listing([head for head in config.heads if both[head][i] >= CLEAR])} for digit "
        f"{column + 1}"
        for i, column in enumerate(columns)
    ]
    stored = "It is not held in one place before the last layer."
    if both["stream, here"].mean() >= CLEAR:
        stored = "Before the last layer, it is in the stream at the digit's own position."
    elif both["stream, earlier positions"].mean() >= CLEAR:
        stored = "The last layer fetches it from earlier positions."
    rows = [
        [name, *(f"{i:.0%} / {o:.0%}" for i, o in zip(into[name], out[name], strict=True))]
        for name in into
    ]
    digits = [f"digit {column + 1}" for column in columns]
    story.add(
        "Where the carry is",
        "Two sums differ in one column, so that only one of them carries. The table gives how "
        "often patching a site puts the carry in / takes it out. Heads that do both alone: "
        f"{'; '.join(makers)}. {stored}",
        Table(["patched", *digits], rows),
        Figure(
            [
                Heatmap(
                    f"Patching a carry {way}",
                    list(own.values()),
                    list(own),
                    digits,
                    signed=False,
                    limit=1,
                    numbers=True,
                )
                for way, own in (("in", into), ("out", out))
            ]
        ),
        carry={"in": into, "out": out},
    )


def cascade_section(setting: Setting, story: Story) -> None:
    """Tests an account: early heads always report the second next column; a threshold decides."""
    rng, last = generator(Stream.EVALUATION, setting.seed, 1), setting.model.config.n_layers - 1
    stream, trials = f"{last}.resid", []
    for column in columns_with_room(setting, 2):
        base = setting.task.draw_operands(min(setting.examples, 256), rng)
        far = [with_sum(base, column + 2, sums, rng) for sums in (BELOW, ABOVE)]
        runs = []
        for middle in (NINE, BELOW):
            a, b = with_sum(base, column + 1, middle, rng)
            for operands in far:
                operands[0][:, column + 1], operands[1][:, column + 1] = (
                    a[:, column + 1],
                    b[:, column + 1],
                )
                runs.append(Sums.of(setting, operands, column))
        nine, cascade, low, blocked = runs
        here = nine.position

        def moved(start: Sums, end: Sums, here: int = here) -> Edit:
            change = torch.zeros_like(start.trace[stream])
            change[:, here] = (end.trace[stream] - start.trace[stream])[:, here]
            return edit(stream, lambda resid: resid + change)

        trials.append(
            {
                "no patch": nine.says(cascade),
                "the stream here, from the cascade": nine.says(cascade, moved(nine, cascade)),
                "the same change, taken where no nine passes it on": nine.says(
                    cascade, moved(low, blocked)
                ),
                "the cascade's change, added where there is no nine": low.says(
                    cascade, moved(nine, cascade)
                ),
                "only the last layer's queries": nine.says(
                    cascade, patch(f"{last}.q", cascade.trace)
                ),
                "only its keys and values": nine.says(
                    cascade, *(patch(f"{last}.{k}", cascade.trace) for k in "kv")
                ),
            }
        )
    shares = {name: float(np.mean([trial[name] for trial in trials])) for name in trials[0]}
    _, stored, ungated, leaks, by_queries, by_keys = shares.values()

    if stored >= CLEAR and ungated >= CLEAR and leaks <= 1 - CLEAR:
        verdict = (
            "Nothing ripples from column to column. Early heads report the second next column "
            "whether or not a nine lies between. That report is a small push: it tips the digit "
            "only where the next column sums to 9."
        )
    elif stored >= CLEAR:
        verdict = (
            "The cascade is settled by what the early heads write here, but their report of the "
            "second next column depends on the nine, so a plain sum of evidence does not explain "
            "it."
        )
    elif by_keys >= CLEAR:
        verdict = "The last layer fetches the second next column from other positions."
    else:
        verdict = "No single route carries the cascade, so this account fails for this model."
    if by_queries >= 0.5:
        verdict += f" It acts mostly through the last layer's queries ({by_queries:.0%})."
    depths = accuracy_by_depth(setting, rng)
    story.add(
        "A carry that cascades",
        "The next column sums to 9, and the one after it carries or does not. The table gives "
        f"how often the model writes the carried digit on an input that has no carry. {verdict}",
        Table(
            ["patched in", "carried digit"],
            [[name, percent(share)] for name, share in shares.items()],
        ),
        "Accuracy on a carry that passes through "
        + listing([f"{n} nine{'s' * (n != 1)}: {percent(share)}" for n, share in depths.items()])
        + ". Unexplained: how the last layer makes a sharp threshold, and what carries "
        "chains of two or more nines.",
        cascade={"patches": shares, "accuracy_by_nines": depths},
    )


def accuracy_by_depth(setting: Setting, rng: Generator) -> dict[int, float]:
    shares = {}
    for nines in range(1, min(setting.task.digits - 1, 4)):
        column = setting.task.digits - nines - 2
        operands = with_sum(
            setting.task.draw_operands(min(setting.examples, 1000), rng), -1, ABOVE, rng
        )
        for offset in range(1, nines + 1):
            operands = with_sum(operands, column + offset, NINE, rng)
        sums = Sums.of(setting, operands, column)
        shares[nines] = sums.says(sums)
    return shares
