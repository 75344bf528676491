"""How a model adds: who reads which digits, the circle of digits, and carries."""

import numpy as np
import torch

from toy.model.linear import fold
from toy.result import Bars, Figure, Heatmap, Lines, Table, listing, percent
from toy.studies.carries import carry_section, cascade_section, position_names
from toy.studies.story import Setting, Story


def tell(setting: Setting, story: Story) -> None:
    readers(setting, story)
    circle(setting, story)
    if setting.task.digits > 1:
        carry_section(setting, story)
    if setting.task.digits > 2:
        cascade_section(setting, story)


def readers(setting: Setting, story: Story) -> None:
    digits, heads = setting.task.digits, setting.model.config.heads
    batch = setting.task.sample(min(setting.examples, 500), setting.seed)
    trace, asked = setting.model.run(batch.tokens), slice(2 * digits + 1, 3 * digits + 1)
    means = {head: trace[f"{head}.pattern"][:, asked].mean(0) for head in heads}
    places = {0: "own", 1: "next", 2: "second next"}

    def reads(row: torch.Tensor, column: int) -> str:
        by_column = row[:digits] + row[digits + 1 : 2 * digits + 1]
        ahead = int(by_column.argmax()) - column
        return places.get(ahead, f"{ahead:+}") if by_column.max() >= 0.5 else "–"

    table = {
        head: [reads(row, column) for column, row in enumerate(own)] for head, own in means.items()
    }
    # A first-layer head may instead join a column's two digits in place, at the second operand.
    second = slice(digits + 1, 2 * digits + 1)
    joining = [
        head
        for head in setting.layer(0)
        if trace[f"{head}.pattern"][:, second, :digits].diagonal(dim1=1, dim2=2).mean() >= 0.3
    ]
    own_column = [head for head, own in table.items() if own.count("own") > digits / 2]
    ahead = [head for head, own in table.items() if {"next", "second next"} & set(own)]
    keys = position_names(digits)
    charts = [
        Heatmap(head, own, keys[-digits:], keys, "attends to", "predicting", False, 1)
        for head, own in means.items()
    ]
    story.add(
        "Who reads which digits",
        "The column whose two digits get most of a head's attention, for each digit of the sum. "
        f"Heads that read the digit's own column: {listing(own_column)}. Heads that look ahead, "
        f"where carries come from: {listing(ahead)}. Heads that join each column's two digits at "
        f"the second operand, for later heads to fetch: {listing(joining)}.",
        Table(
            ["head", *(f"digit {column + 1}" for column in range(digits))],
            [[head, *own] for head, own in table.items()],
        ),
        Figure(
            charts,
            min(4, setting.model.config.n_heads),
            "Mean attention while adding",
            compact=True,
        ),
        columns_read=table,
        joining_heads=joining,
    )


def circle(setting: Setting, story: Story) -> None:
    W_U = fold(setting.model.norm, setting.model.W_U)[:, :10].T.double()
    W_U = W_U - W_U.mean(0)
    U, S, _ = torch.linalg.svd(W_U, full_matrices=False)
    # Frequency f goes round the ten digits f times. Frequencies f and 10 - f are the same wave.
    power = torch.fft.rfft(W_U, dim=0).abs().square().sum(1)[1:] * torch.tensor([2, 2, 2, 2, 1])
    power = power / power.sum()
    variance, best = S.square() / S.square().sum(), int(power[:4].argmax()) + 1
    angles = 2 * np.pi * best * torch.arange(10) / 10
    wave = torch.stack([angles.cos(), angles.sin()], 1).double() / 5**0.5
    roundness = float((wave.T @ U[:, :2]).square().sum() / 2)  # 1 if the two planes are the same
    verdict = "lie on a circle" if roundness > 0.8 else "do not lie on one clean circle"
    x, y = (U[:, :2] * S[:2]).T.tolist()
    story.add(
        "The circle of digits",
        "In the unembedding's two main directions, which hold "
        f"{percent(float(variance[:2].sum()), 0)} of its variance, the digits {verdict}: that "
        f"plane is {percent(roundness, 0)} the wave of frequency {best}. Power by frequency, 1 to "
        f"5: {', '.join(percent(share, 0) for share in power.tolist())}.",
        Figure(
            [
                Lines(
                    "Digits in the unembedding",
                    {"": ([*x, x[0]], [*y, y[0]])},
                    "first singular direction",
                    "second",
                    marks={str(d): (x[d], y[d]) for d in range(10)},
                ),
                Bars(
                    "Fourier power",
                    [f"frequency {f}" for f in range(1, 6)],
                    {"": power},
                    percent=True,
                ),
            ]
        ),
        unembedding={
            "variance": variance,
            "fourier_power": power,
            "frequency": best,
            "roundness": roundness,
        },
    )
