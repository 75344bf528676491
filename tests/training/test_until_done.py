"""Runs that choose their own length, and the search for the smallest model."""

import signal
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import toy
from toy.tasks.examples import Split
from toy.training import monitor
from toy.training.pace import Pace
from toy.training.recipe import Recipe, plan
from toy.training.run import SEARCH, snapshots_of

SMALL = dict(layers=1, heads=1, d_model=16, d_head=8, batch=32)
HASTY = dict(layers=0, d_model=8, batch=4, patience=20, max_steps=420)


@toy.task(symbols=range(4), length=3)
def largest(digits):
    return max(digits)


class Noise(toy.Task):
    """No model can learn it."""

    vocab = "abcd"

    def generate(self, n, rng):
        return toy.Examples(*rng.integers(4, size=(2, n, 30)))


@pytest.fixture(autouse=True)
def few_examples(monkeypatch):
    monkeypatch.setattr(monitor, "FINAL_TOKENS", 12_000)
    monkeypatch.setattr(monitor, "CURVE_TOKENS", 1_200)


def same_weights(a, b):
    return all(map(torch.equal, a.parameters(), b.parameters(), strict=True))


def test_an_easy_task_stops_early_and_says_so():
    run = toy.train(largest, snapshots=6, snapshot_steps=[7, 5000], **SMALL)
    assert not run.missed and run.total_steps == run.steps_done < 300
    assert "until it met its goal" in run.verdict() and "snapshots at 5000" in run.verdict()
    steps = sorted(run.snapshots.keys() - {7})
    assert 7 in run.snapshots and (len(steps), steps[0], steps[-1]) == (6, 0, run.steps_done)
    assert run.history[-1]["step"] == run.steps_done
    assert same_weights(run.model, toy.train(largest, **SMALL).model)


@pytest.mark.parametrize(
    ("task", "options", "steps"),
    [
        ("motif", {"steps": 50}, 50),
        ("motif", {"recipe": "shipped"}, 2500),
        (largest, {}, None),
        (type("Own", (Noise,), {"recipes": {"default": {"steps": 70}}}), {}, 70),
        (largest, {"test_share": 0.2}, 1500),
    ],
)
def test_steps_from_anywhere_are_a_fixed_length(task, options, steps):
    assert plan(task, options)[1].steps == steps


def test_a_control_never_starts_over():
    assert plan("motif", {"steps": None, "layers": 1})[1].restarts == 0
    assert plan("motif", {"steps": None})[1].restarts > 0


def test_a_stuck_run_starts_over_within_its_budget_and_keeps_its_best_start(tmp_path):
    run = toy.train(Noise(), out=tmp_path, snapshots=3, **HASTY)
    assert len(run.restarts) == 2 and run.missed
    assert run.steps_done < run.total_steps <= HASTY["max_steps"]
    assert "gave up 2 starts" in run.verdict() and "max_steps=420" in run.verdict()
    model, _ = toy.load(tmp_path, Noise())
    assert model.about["metrics"]["restarts"] == run.restarts
    _, kept = monitor.Monitor(model, Noise(), 0).confirm(model, run.steps_done)
    assert kept.accuracy >= max(start["accuracy"] for start in run.restarts)
    assert run.history[-1]["step"] == max(snapshots_of(model)) == run.steps_done
    assert same_weights(snapshots_of(model)[run.steps_done], model)


@pytest.mark.parametrize("calls", [10, 90, 200, 400])
def test_resuming_is_exact_in_every_phase(calls, tmp_path):
    def interrupt(*_):
        if next(counted) == calls:
            signal.raise_signal(signal.SIGINT)

    counted, options = iter(range(10**6)), HASTY | {"snapshots": 3}
    with pytest.raises(KeyboardInterrupt):
        toy.train(Noise(), out=tmp_path, progress=interrupt, **options)
    resumed, unbroken = toy.train(Noise(), out=tmp_path, resume=True), toy.train(Noise(), **options)
    assert same_weights(resumed.model, unbroken.model)
    assert (resumed.history, resumed.metrics) == (unbroken.history, unbroken.metrics)
    assert resumed.snapshots.keys() == unbroken.snapshots.keys()


def test_a_run_that_is_behind_goes_on_while_that_helps():
    recipe, pace = Recipe(), Pace(budget=1000, patience=600)
    pace.watch(recipe, [{"step": 80, "loss": 1, "accuracy": 0.9}], gap=0.09)
    assert pace.end is None and pace.rate(recipe, 80) == 1
    pace.watch(recipe, [{"step": 100, "loss": 1, "accuracy": 0.97}], gap=0.02)
    assert pace.end == 250 and pace.rate(recipe, 175) == 0.5
    assert pace.go_on(250, error=0.05, allowed=0.01) and pace.go_on(pace.end, 0.04, 0.01)
    assert 0 < pace.rate(recipe, pace.end - 1) < 0.01
    assert not pace.go_on(pace.end, error=0.039, allowed=0.01)
    assert pace.go_on(pace.end, error=0.039, allowed=0.03)  # so close that it is worth another


def test_rounds_stop_growing_once_the_goal_is_close():
    def lengths(errors):
        pace = Pace(budget=10_000, patience=600, cooling_since=500, end=1000)
        for error in errors:
            assert pace.go_on(pace.end, error, allowed=0.01)
            yield pace.end - pace.cooling_since

    assert list(lengths([0.2, 0.1, 0.015, 0.012])) == [350, 472, 472, 472]


def test_the_final_examples_have_no_say_in_stopping(monkeypatch):
    usual = toy.train(largest, **SMALL)
    monkeypatch.setattr(monitor, "FINAL_SEED", 99)
    other = toy.train(largest, **SMALL)
    assert same_weights(usual.model, other.model) and usual.metrics["loss"] != other.metrics["loss"]


def test_a_lopsided_task_is_not_done_by_its_commonest_answer():
    class Rare(toy.Task):
        vocab = tuple(map(str, range(200)))

        def generate(self, n, rng):
            tokens = rng.integers(200, size=(n, 8))
            return toy.Examples(tokens, (tokens == 7).astype(int))

    task = Rare()
    model = toy.train(task, steps=1, **SMALL).model
    assert monitor.Monitor(model, task, 0).aims["overall"] > 0.999


def test_smallest_tries_shapes_in_order_and_saves_the_first_that_meets_the_goal(cli):
    Path("my.py").write_text("def first(xs): return xs[0]")
    options = ("my.py:first", "--set", "length=3", "--set", "d_model=16")
    result = cli("train", *options, "--smallest", "--out", "run", "--json").json
    tried = [(t["layers"], t["heads"], t["reached_goal"]) for t in result["tried"]]
    assert tried == [(0, 0, False), (1, 1, True)]
    config = toy.load("run", "my.py:first")[0].config
    assert (config.n_layers, config.n_heads) == (1, 1)
    assert cli("train", *options, "--smallest", "--out", "run").refused("already holds")
    assert "--smallest" in cli("train", *options).err


@pytest.mark.parametrize("calls", [2, 9, 15])
def test_smallest_resumes_without_repeating_a_step(calls, tmp_path):
    def watch(step, *_):
        steps.append(step)
        if len(steps) == calls:
            signal.raise_signal(signal.SIGINT)

    steps = []
    options = dict(smallest=True, layers=1, heads=3, steps=5, d_model=8, batch=4, snapshots=2)
    search = partial(toy.train, Noise(), out=tmp_path, progress=watch)
    with pytest.raises(KeyboardInterrupt, match="resume=True"):
        search(**options)
    for mistake, cause in [
        (dict(resume=False), "add --resume"),
        (dict(smallest=False), "Add --smallest"),
        (dict(d_model=16), "d_model=8, not 16"),
    ]:
        with pytest.raises(toy.ToyError, match=cause):
            search(**options | {"resume": True} | mistake)
    resumed, unbroken = search(resume=True, **options), toy.train(Noise(), **options)
    assert len(steps) == 3 * 6 + 1  # steps 0 to 5 of three shapes; one is reported twice
    assert (resumed.tried, resumed.history) == (unbroken.tried, unbroken.history)
    saved, _ = toy.load(tmp_path, Noise())
    assert same_weights(saved, unbroken.model)
    assert snapshots_of(saved).keys() == unbroken.snapshots.keys()
    assert not (tmp_path / SEARCH).exists()


def test_smallest_says_when_no_shape_is_enough():
    run = toy.train(Noise(), smallest=True, layers=1, heads=3, steps=5, d_model=8, batch=4)
    assert [(trial.layers, trial.heads) for trial in run.tried] == [(0, 0), (1, 1), (1, 3)]
    assert "No shape" in run.verdict()


# Honest data.


def test_seen_and_test_share_agree_with_the_inputs_that_training_was_given(monkeypatch):
    task, given = toy.task(lambda xs: sum(xs) % 5, symbols=range(12), length=2), set()
    forward = toy.Transformer.forward

    def watched(model, tokens, at=None):
        if torch.is_grad_enabled():
            given.update(map(tuple, tokens.tolist()))
        return forward(model, tokens, at)

    monkeypatch.setattr(toy.Transformer, "forward", watched)
    run = toy.train(task, **SMALL | dict(steps=3))
    final = next(task.sample_chunks(2048, 2048, monitor.FINAL_SEED, Split.MONITORING))
    rows = list(map(tuple, final.tokens.tolist()))
    assert 0.3 < run.seen == pytest.approx(np.mean([row in given for row in rows]), abs=0.02)

    given.clear()
    run = toy.train(task, test_share=0.3, **SMALL | dict(steps=60))
    assert len(given) / 144 == pytest.approx(0.7, abs=0.1)
    trained_on = np.array([row in given for row in rows])
    right = (run.model(final.tokens)[:, -1].argmax(-1) == final.answers).numpy()
    assert run.train_accuracy == pytest.approx(right[trained_on].mean(), abs=0.03)
    assert run.test_accuracy == pytest.approx(right[~trained_on].mean(), abs=0.03)
    assert {"train_accuracy", "test_accuracy"} <= run.history[0].keys() & run.to_dict().keys()
    assert run.describe()[-1].charts[1].series.keys() == {"train", "test"}


def test_training_draws_a_rare_answer_often_and_evaluation_does_not():
    task = toy.task(lambda xs: "yes" if xs == xs[::-1] else "no", length=6)
    yes, rng = task.vocab.index("yes"), np.random.default_rng(0)
    assert (task.generate(4000, rng).targets[:, -1] == yes).mean() < 0.005
    drawn = task.generate_training(4000, rng)
    palindromes = drawn.tokens[drawn.targets[:, -1] == yes, :6]
    assert (palindromes == palindromes[:, ::-1]).all()
    assert len(palindromes) > 1200 and len(np.unique(palindromes, axis=0)) > 500


def test_the_standard_error_allows_for_mistakes_that_come_in_clusters():
    """Over many samples of a model that is just at its goal, the margin has a spread of 1."""
    task, rng = toy.get_task("motif"), torch.Generator().manual_seed(0)
    watcher = monitor.Monitor(toy.load("motif")[0], task, 0)
    watcher.aims = {"overall": 0.97}
    batch, margins = task.sample(1000), []
    for _ in range(150):
        is_hard = torch.rand(len(batch), 1, generator=rng) < 0.02
        wrong = torch.rand(batch.scored.shape, generator=rng) < torch.where(is_hard, 0.5, 0.02)
        said = ((batch.targets + wrong) % task.letters)[batch.scored]
        tally = monitor.Tally()
        tally.add(batch, torch.eye(task.letters)[said])
        margins.append(watcher.margin(tally, "overall"))
    assert float(torch.tensor(margins).std()) == pytest.approx(1, abs=0.2)
