import json
import math

import numpy as np
import pytest

from toy.analysis.series import Series
from toy.studies.sweeps.intervals import median_of, shift
from toy.studies.sweeps.onsets import compare_settings


def exactly(steps):
    return np.repeat(np.array(steps, float)[:, None], 3, 1)


def rising(at, to=1.0, gap=2):
    """A run whose accuracy climbs in a straight line over the 40 steps around `at`."""
    steps = list(range(0, 401, gap))
    accuracy = np.interp(steps, [at - 20, at + 20], [0, to]).tolist()
    return Series(2, steps, accuracy, [], {}, {}, {}, {"accuracy": 0.0}, [])


def compared(**settings):
    runs = [
        ({"x": name}, seed, run) for name, runs in settings.items() for seed, run in enumerate(runs)
    ]
    result = compare_settings("t", runs)
    return result, [setting.parts["accuracy"] for setting in result.settings]


@pytest.mark.parametrize(("seeds", "ranks"), [(5, None), (6, (1, 6)), (10, (2, 9)), (20, (6, 15))])
def test_the_interval_of_a_median_is_that_of_the_sign_tests_tables(seeds, ranks):
    assert median_of(exactly(range(1, seeds + 1))).interval == ranks


@pytest.mark.parametrize("seeds", [4, 6, 10])
def test_a_shift_is_inside_its_interval_95_times_in_100(seeds):
    rng = np.random.default_rng(seeds)
    found = [
        shift(exactly(rng.exponential(size=seeds) + 2), exactly(rng.exponential(size=seeds)))
        for _ in range(2000)
    ]
    assert 0.94 < np.mean([low <= 2 <= high for low, high in (e.interval for e in found)]) < 0.985


def test_a_difference_is_claimed_only_where_seeds_and_snapshots_show_it():
    def verdict(seeds, later, gap):
        runs = [[rising(101 + delay + s, gap=gap) for s in range(seeds)] for delay in (0, later)]
        return compared(a=runs[0], b=runs[1])[1][1]

    clear = verdict(6, -30, gap=2)
    assert (clear.verdict, clear.later, clear.step) == (
        "sooner",
        pytest.approx(-30),
        pytest.approx(73.5),
    )
    assert verdict(6, 30, gap=2).verdict == "later"
    assert verdict(6, 1, gap=2).verdict == verdict(6, 30, gap=100).verdict == "no clear difference"
    assert verdict(3, 30, gap=2).verdict == "too few seeds to tell"


def test_a_run_that_never_gets_far_is_not_early():
    result, (good, weak) = compared(a=[rising(200)] * 6, b=[*[rising(50, to=0.3)] * 6, None])
    assert (good.formed, weak.formed, weak.step, weak.verdict) == (
        6,
        0,
        math.inf,
        "usually forms only there",
    )
    assert "never" in repr(result) and "seed 6 of x=b" in repr(result)
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert result.figure().axes[-1].get_xticklabels()[-1].get_text() == "never"
