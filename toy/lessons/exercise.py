"""What an exercise is, and how an answer is marked.

A check never reads the student's code. It calls their function and looks at what comes back.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from toy.lessons.pictures import Picture
from toy.result import HIDDEN, Block, Chart, Figure, Result

Answer = Callable[..., Any]  # the student's function


class Wrong(Exception):
    """The answer is wrong, and the message says how."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Wrong(message)


def returned(value: Any) -> Any:
    require(value is not None, "Your function returned nothing. End it with `return`.")
    return value


def numbers(value: Any, like: Tensor | tuple[int, ...] = ()) -> Tensor:
    """What a student's function returned, as a tensor. It must have the shape `like`."""
    shape = like.shape if isinstance(like, Tensor) else like
    try:
        tensor = torch.as_tensor(returned(value)).detach().float()
    except (TypeError, ValueError, RuntimeError):
        raise Wrong(f"Your function returned a {type(value).__name__}. Return numbers.") from None
    if tensor.shape != shape:
        flipped = tensor.ndim > 1 and tensor.mT.shape == shape
        raise Wrong(
            f"Your result has shape {list(tensor.shape)}, and it should have {list(shape)}."
            + " It is transposed." * flipped
        )
    require(tensor.isfinite().all(), "Your result holds nan or inf. Is it 0/0, or all masked?")
    return tensor


@dataclass(frozen=True)
class Exercise:
    ask: Callable[[Answer], Any]  # calls the student's function; may raise Wrong
    expected: Any
    draw: Callable[[Any], Picture]
    slips: Mapping[str, Tensor] = field(default_factory=dict)  # advice: what that mistake gives
    tolerance: float = 1e-4  # as a share of the largest expected value
    # Where many results are right, this replaces the comparison, and `expected` is one of them.
    judge: Callable[[Any], None] | None = None
    remark: Callable[[Any], str] = lambda _: ""  # what a right answer shows about this model

    def compare(self, got: Tensor) -> None:
        def near(value: Tensor) -> bool:
            return bool((got - value).abs().max() <= self.tolerance * value.abs().max() + 1e-6)

        expected = self.expected
        if near(expected):
            return
        for advice, value in self.slips.items():
            require(not near(value), advice)
        if got.ndim > 1 and got.shape[-1] == got.shape[-2]:
            require(not near(expected.mT), "Your result is transposed: rows and columns swapped.")
        require(not near(-expected), "Your result has the wrong sign.")
        factor = (got * expected).sum() / expected.square().sum()
        require(factor <= 0 or not near(factor * expected), f"It is {factor:.3g} times the goal.")
        raise Wrong(
            f"Your result is off by up to {(got - expected).abs().max():.3g}. "
            "Compare the pictures, and open a hint."
        )

    def mark(self, answer: Answer) -> "Verdict":
        def titled(value: Any, prefix: str) -> Chart:
            chart = self.draw(value).chart
            return replace(chart, title=f"{prefix}: {chart.title}")

        got = None
        try:
            got = self.ask(answer)
            (self.judge or self.compare)(got)
        except NotImplementedError:
            message = "Not written yet. Replace the `raise` line, and run the cell again."
            return Verdict(False, message, [titled(self.expected, "Goal")])
        except Wrong as wrong:
            yours = [] if got is None else [titled(got, "Yours")]
            return Verdict(False, str(wrong), [*yours, titled(self.expected, "Goal")])
        return Verdict(True, f"Correct. {self.remark(got)}".strip(), [self.draw(got).chart])


@dataclass(repr=False)
class Verdict(Result):
    passed: bool
    message: str
    charts: list[Chart] = field(metadata=HIDDEN)

    def __bool__(self) -> bool:
        return self.passed

    def describe(self) -> list[Block]:
        return [f"{'✓' if self.passed else '✗'} {self.message}", Figure(self.charts)]
