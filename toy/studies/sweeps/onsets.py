"""At which step does each part form, over a sweep's seeds, and is it sooner in one setting?"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

import numpy as np

from toy.analysis.formation import PARTS
from toy.analysis.series import ACCURACY, Series, halfway
from toy.result import HIDDEN, Block, Dots, Figure, Heading, Lines, Numbers, Result, Table
from toy.studies.sweeps.grid import label
from toy.studies.sweeps.intervals import Steps, median_of, shift

SETTINGS_DRAWN, CURVES_DRAWN = 7, 3
SHOWN_BEYOND = 2  # the curves go on to this times the step at which the last part forms


@dataclass(frozen=True)
class Timing:
    """One part, over the seeds of one setting. An infinite step is null in the JSON."""

    formed: int  # in so many seeds
    step: float  # their median, in which the others count as never
    interval: tuple[float, float] | None
    steps: list[float]  # of each seed
    later: float | None = None  # than in the first setting, by so many steps
    later_interval: tuple[float, float] | None = None

    @property
    def verdict(self) -> str:
        if self.later_interval is None:
            return "too few seeds to tell"
        low, high = self.later_interval
        if low == math.inf or high == -math.inf:
            return "usually forms only there" if low == math.inf else "usually forms only here"
        return "sooner" if high < 0 else "later" if low > 0 else "no clear difference"


@dataclass(frozen=True)
class Timings:
    """One setting."""

    setting: dict[str, Any]
    seeds: list[int]  # those that were measured
    left_out: list[int]  # those without a model, or without snapshots
    restarts: dict[int, int]  # seed: the starts that it gave up
    parts: dict[str, Timing]
    series: list[Series] = field(metadata=HIDDEN)

    @property
    def name(self) -> str:
        return label(self.setting)


@dataclass(repr=False)
class SweepFormation(Result):
    task: str
    levels: dict[str, float]  # at which each part counts as formed, in every setting
    settings: list[Timings]

    @property
    def measured(self) -> list[Timings]:
        return [setting for setting in self.settings if setting.seeds]

    def describe(self) -> list[Block]:
        heading = Heading("When each part forms")
        if not self.levels:
            return [heading, "No part ends clearly above chance.", *self.omissions()]
        return [
            heading,
            "A part has formed when it is halfway from chance to where it ends in the setting that "
            f"takes it furthest. {PARTS} Steps are medians over the seeds. From six seeds on they "
            "have a 95% interval, which also covers the gaps between snapshots.",
            self.table(),
            *self.omissions(),
            *self.figures(),
        ]

    def table(self) -> Table:
        first, rows = self.settings[0], []
        for part in self.levels:
            for setting in self.measured:
                timing = setting.parts[part]
                later = timing.later is not None and math.isfinite(timing.later)
                by = f": {written(timing.later, timing.later_interval, '+')}" if later else ""
                rows.append(
                    [
                        part if setting is first else "",
                        setting.name,
                        f"{timing.formed} of {len(setting.seeds)}",
                        written(timing.step, timing.interval),
                        "" if setting is first else timing.verdict + by,
                    ]
                )
        if len(self.measured) == 1:
            return Table(["part", "forms in", "at step"], [[row[0], *row[2:4]] for row in rows])
        return Table(["part", "setting", "forms in", "at step", f"against {first.name}"], rows)

    def omissions(self) -> list[Block]:
        sentences, left_out = [], []
        for setting in self.settings:
            where = f" of {setting.name}" if setting.name else ""
            if setting.left_out:
                left_out.append(seeds_text(setting.left_out) + where)
            if given_up := sum(setting.restarts.values()):
                sentences.append(
                    f"Training gave up {given_up} of the {given_up + len(setting.seeds)} starts"
                    f"{where} ({seeds_text(list(setting.restarts))})."
                )
        if any(setting.restarts for setting in self.settings):
            sentences.append(
                "The steps are those of the starts that were kept. To time first starts, good and "
                "bad, sweep with --set restarts=0."
            )
        if left_out:
            sentences.append(f"Left out, with no model or no snapshots: {'; '.join(left_out)}.")
        return [" ".join(sentences)] if sentences else []

    def figures(self) -> list[Figure]:
        drawn = self.measured[:SETTINGS_DRAWN]
        timings = {s.name: [s.parts[part] for part in self.levels] for s in drawn}
        dots = Dots(
            "Each seed, with the median and its 95% interval",
            list(self.levels),
            {name: [timing.steps for timing in row] for name, row in timings.items()},
            "step at which the part forms",
            estimates={name: [(t.step, t.interval) for t in row] for name, row in timings.items()},
        )
        steps = [t.step for row in timings.values() for t in row if math.isfinite(t.step)]
        last = max(series.steps[-1] for setting in drawn for series in setting.series)
        end = min(last, SHOWN_BEYOND * max(steps, default=last) or last)
        curves = [self.curves(part, drawn, end) for part in list(self.levels)[:CURVES_DRAWN]]
        caption = "The median of the seeds, with their middle half shaded"
        if len(drawn) < len(self.measured):
            caption += f": the first {len(drawn)} of {len(self.measured)} settings"
        return [Figure(curves, CURVES_DRAWN, caption), Figure([dots], 1)]

    def curves(self, part: str, settings: Sequence[Timings], end: float) -> Lines:
        """The median of the seeds, and their middle half."""
        medians: dict[str, tuple[Numbers, Numbers]] = {}
        bands = {}
        for setting in settings:
            measured = [(s.steps, curve) for s in setting.series if (curve := s.curve(part))]
            medians[setting.name] = [math.nan], [math.nan]  # it keeps its place, and so its colour
            if measured:
                grid = np.linspace(max(steps[0] for steps, _ in measured), end, 200)
                values = np.array([np.interp(grid, *points) for points in measured])
                medians[setting.name] = grid, np.median(values, 0)
                bands[setting.name] = np.quantile(values, 0.25, 0), np.quantile(values, 0.75, 0)
        measure = "accuracy lost when it is cut" if "→" in part else "share of attention"
        measure = "share of answers that are right" if part == ACCURACY else measure
        level = {"formed": self.levels[part]}
        return Lines(part, medians, "step", measure, level, bands=bands, percent=True)


def written(step: float | None, interval: tuple[float, float] | None, sign: str = "") -> str:
    def number(value: float) -> str:
        if math.isfinite(value):
            return f"{value:{sign}z,.0f}"
        if math.isnan(value):
            return "–"
        return f"{value:+}".replace("inf", "∞") if sign else "never"

    is_known = interval and interval[0] != math.inf
    ends = f" ({number(interval[0])} to {number(interval[1])})" if interval and is_known else ""
    return "" if step is None else number(step) + ends


def seeds_text(seeds: Sequence[int]) -> str:
    return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"


def compare_settings(
    task: str, runs: Sequence[tuple[dict[str, Any], int, Series | None]]
) -> SweepFormation | None:
    """From each run's setting, seed and curves. None if no run has any."""
    groups: dict[str, dict[int, Series | None]] = {}
    for options, seed, series in runs:
        groups.setdefault(label(options), {})[seed] = series
    values = {label(options): options for options, _, _ in runs}
    settings = [without_parts(values[name], group) for name, group in groups.items()]
    if not any(setting.series for setting in settings):
        return None
    levels = levels_of([setting.series for setting in settings if setting.series])
    settings.sort(key=lambda setting: not setting.series)  # the first is the others' reference
    for part, level in levels.items():
        steps = [steps_of(setting.series, part, level) for setting in settings]
        for setting, its_steps in zip(settings, steps, strict=True):
            setting.parts[part] = timing_of(its_steps, None if setting is settings[0] else steps[0])
    return SweepFormation(task, levels, settings)


def without_parts(setting: dict[str, Any], runs: Mapping[int, Series | None]) -> Timings:
    measured = {seed: series for seed, series in runs.items() if series}
    restarts = {seed: len(series.restarts) for seed, series in measured.items() if series.restarts}
    left_out = [seed for seed in runs if seed not in measured]
    return Timings(setting, list(measured), left_out, restarts, {}, list(measured.values()))


def levels_of(settings: Sequence[Sequence[Series]]) -> dict[str, float]:
    """One level for each part that half of some setting's seeds end with.

    If each run had its own, one that never gets far would seem to form early.
    """
    candidates: dict[str, list[tuple[float, float]]] = {}
    for runs in settings:
        for part, count in Counter([*run.final_parts for run in runs]).items():
            if 2 * count >= len(runs):
                ends = [(c[-1], run.chance[part]) for run in runs if (c := run.curve(part))]
                finals, chances = zip(*ends, strict=True)
                candidates.setdefault(part, []).append((median(finals), median(chances)))
    levels = {}
    for part in sorted(candidates, key=lambda part: (part != ACCURACY, "→" in part)):
        final, chance = max(candidates[part])
        if (level := halfway(chance, final)) is not None:
            levels[part] = level
    return levels


def steps_of(runs: Sequence[Series], part: str, level: float) -> Steps:
    onsets = [run.onset(part, level) for run in runs]
    return np.array([(o.step, *o.between) if o else (math.inf,) * 3 for o in onsets]).reshape(-1, 3)


def timing_of(steps: Steps, reference: Steps | None) -> Timing:
    if not len(steps):
        return Timing(0, math.nan, None, [])
    middle, formed = median_of(steps), int(np.isfinite(steps[:, 0]).sum())
    timing = Timing(formed, middle.value, middle.interval, steps[:, 0].tolist())
    if reference is None:
        return timing
    later = shift(steps, reference)
    return replace(timing, later=later.value, later_interval=later.interval)
