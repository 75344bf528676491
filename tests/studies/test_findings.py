"""The general findings, on models whose workings are known."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from pytest import approx

import toy
from toy.analysis.failures import find_failures
from toy.analysis.geometry import geometry, token_geometry
from toy.analysis.importance import importance
from toy.analysis.pointers import pointers
from toy.analysis.roles import find_roles
from toy.analysis.sources import choose_source
from toy.analysis.statistics import clearly_lowest
from toy.studies.general import circuit
from toy.studies.general.heads import wiring
from toy.studies.general.looks import WIDELY, counts_tokens
from toy.studies.motif_story import depth_control
from toy.studies.story import Setting, Story


def with_copies_of_the_induction_head(copies):
    """The hand-built model, with that many heads in place of 1.0, and idle ones beside 0.0."""
    model, task = toy.load("motif-handmade")
    wide = toy.Transformer(replace(model.config, n_heads=copies))
    weights = model.state_dict()
    for name in [name for name in weights if name.startswith("blocks")]:
        weights[name] = weights[name][:1].repeat(copies, 1, 1)
    weights["blocks.0.W_O"][1:] = 0
    wide.load_state_dict(weights)
    return wide, task


def importance_of(model, task):
    return importance(choose_source(model, task, 200), find_roles(model, task).roles)


def test_redundant_heads_keep_their_role_and_show_as_a_set():
    model, task = with_copies_of_the_induction_head(4)
    roles = toy.heads(model, task, examples=4).roles
    assert list(roles.values()) == ["previous token", *["unused"] * 3, *["induction"] * 4]
    (found,) = importance_of(model, task).redundant
    assert (found.heads, found.lost_alone) == (["1.0", "1.1", "1.2", "1.3"], 0)
    assert found.lost > 0.9


def test_a_head_that_serves_few_answers_is_shown_with_them():
    model, task = with_copies_of_the_induction_head(2)
    W_O = model.blocks[1].W_O
    W_O[0, :2], W_O[1, 2:] = 0, 0  # 1.1 copies a and b, and 1.0 the others
    served = importance_of(model, task).serves["1.1"]
    assert (served.by, served.groups) == ("answer", ["a", "b"])
    assert served.lost > 0.5 > 0.1 > served.lost_elsewhere


def test_a_role_is_the_same_for_any_input_seed_and_command():
    model, task = toy.load("mystery-easy")
    roles = toy.heads(model, task, input=task.example()).roles
    assert sorted(roles.values()) == ["answer token", *["unused"] * 3]
    assert roles == toy.heads(model, task, examples=3, seed=7).roles
    assert roles == toy.discover(model, task, examples=32, seed=3).roles


def test_without_a_task_there_are_scores_and_no_roles():
    result = toy.heads(toy.load("motif-handmade")[0], examples=8)
    assert set(result.roles.values()) == {None}
    assert "not roles" in " ".join(str(result).split())


def test_chance_and_coverage_equal_brute_force(random_model):
    task = toy.get_task("motif", letters=5, length=8, min_period=2, max_period=3)
    result = toy.heads(random_model(task), task, examples=20)
    shares = [
        tokens[:q].count(tokens[q]) / (q + 1)
        for tokens in task.sample(20).tokens.tolist()
        for q in range(1, 8)
    ]
    measured = [share for share in shares if share]
    assert result.coverage["0.0"]["duplicate_token"] == approx(len(measured) / len(shares))
    assert result.chance["0.0"]["duplicate_token"] == approx(np.mean(measured))


@dataclass(frozen=True)
class SecondToken(toy.Task):
    """The answer is the successor of the token before the last, which few inputs hold."""

    @property
    def vocab(self):
        return list("abcdefghijklmnopqrstuvwxyz")

    def generate(self, n, rng):
        tokens = rng.integers(26, size=(n, 4))
        return toy.Examples(tokens, np.where(np.arange(4) == 3, (tokens[:, 2:3] + 1) % 26, -1))

    def attention_scores(self, examples):
        return {"last but one": np.arange(4)[None] == np.array([[9], [9], [9], [2]])}


def test_a_score_measured_on_few_inputs_names_no_role():
    model, task = toy.load("motif-handmade")[0], SecondToken()
    model = toy.Transformer(replace(model.config, n_layers=1))
    source = toy.load("motif-handmade")[0]
    model.load_state_dict(source.state_dict(), strict=False)
    model.W_U[:] = 10 * source.blocks[0].W_O[0, :26].T.roll(1, 1)
    result = toy.heads(model, task, examples=500)
    assert result.coverage["0.0"]["answer_token"] < 0.2
    assert result.heads["0.0"]["last but one"] == approx(1)
    assert result.roles == {"0.0": "previous token", "0.1": "unused"}


def test_the_failures_found_are_real_and_short(monkeypatch):
    model, task = toy.load("motif-handmade")
    monkeypatch.setattr("toy.analysis.failures.DRAWN_TOKENS", 20_000)
    assert find_failures(choose_source(model, task, 8)).shortest == []
    model.W_U[:, 2] *= -1  # it never says c
    found = find_failures(choose_source(model, task, 8)).shortest
    assert [failure.answer for failure in found] == ["c"] * 3
    assert [failure.length for failure in found] == [5, 5, 6]  # the shortest period is 4
    for failure in found:
        assert toy.predict(model, task, input=failure.input).predictions[-1] == failure.predicted


def test_a_failure_that_drawing_misses_is_found_by_changing_tokens(monkeypatch):
    monkeypatch.setattr("toy.analysis.failures.DRAWN_TOKENS", 14 * 4)
    model, task = toy.load("addition")
    model.W_E[7] = model.W_E[7].lerp(model.W_E[1], 0.25)
    found = [f for f in find_failures(choose_source(model, task, 8)).shortest if not f.drawn]
    assert found
    for failure in found:
        told = toy.predict(model, task, input=failure.input)
        at = failure.length - 1
        assert told.predictions[at] == failure.predicted != told.answers[at] == failure.answer


def shape_of(points, seed):
    rng = torch.Generator().manual_seed(seed)
    vectors = points @ torch.randn(points.shape[1], 48, generator=rng)
    vectors = (vectors + 0.3 * torch.randn(vectors.shape, generator=rng)).double()
    return geometry([str(n) for n in range(len(points))], vectors - vectors.mean(0))


@pytest.mark.parametrize("seed", range(5))
def test_geometry_finds_what_was_planted_and_nothing_else(seed):
    line = torch.arange(13.0)[:, None]

    def wave(turns):
        angles = 2 * torch.pi * turns * line / 13
        return torch.cat([angles.cos(), angles.sin()], 1)

    assert shape_of(wave(1), seed).frequencies == [1]
    assert shape_of(wave(5), seed).frequencies == [5]
    assert shape_of(line / 4, seed).kind == shape_of(wave(0.6), seed).kind == "order"
    assert shape_of(torch.zeros(13, 1), seed).kind is None
    kinds = [0, 1, 1, 2, 0, 2, 2, 1, 0, 0, 1, 2, 1]
    clusters = shape_of(torch.eye(3)[kinds], seed).clusters
    assert sorted(sorted({kinds[int(word)] for word in words}) for words in clusters) == [
        [0],
        [1],
        [2],
    ]


def test_no_route_leads_unless_the_intervals_separate():
    assert clearly_lowest({"q": (0.2, 0.26), "k": (0.18, 0.24), "v": (0.9, 1)}) is None
    assert clearly_lowest({"q": (0.25, 0.3), "k": (0.18, 0.24), "v": (0.9, 1)}) == "k"


def test_one_output_has_one_accuracy(monkeypatch):
    monkeypatch.setattr("toy.studies.findings.explain", depth_control)
    one, two = (
        toy.findings(*toy.load(n), examples=40).to_dict() for n in ("motif-1layer", "motif")
    )
    assert (one["control"]["accuracy"], two["control"]["accuracy"]) == (
        two["accuracy"],
        one["accuracy"],
    )


@pytest.mark.parametrize("count", [6, 7, 10, 26, 72])
def test_one_hot_vectors_lie_on_no_circle(count):
    one_hot = torch.eye(count, dtype=torch.float64)
    assert geometry(list(map(str, range(count))), one_hot - one_hot.mean(0)).kind is None


def test_a_head_that_fetches_one_word_is_not_said_to_count():
    eager = Setting(*toy.load("filter-eager"), None, 64, 0)
    assert eager.heads.score("0.0", "spread") >= WIDELY and not counts_tokens(eager, "0.0")
    assert counts_tokens(Setting(*toy.load("first-unique-published"), None, 64, 0), "0.0")


def test_the_digits_that_addition_writes_lie_on_a_circle():
    model, task = toy.load("addition")
    assert token_geometry(model, task.sample(256))["unembedding"].frequencies == [1]


def test_number_rules_equal_brute_force():
    task = toy.task(sorted, symbols=[3, 10, -2, 7], length=4)
    batch = task.sample(20)
    config = toy.Config(tuple(task.vocab), tuple(task.vocab), task.n_ctx)
    keys = pointers(config, task, batch)[
        "the smallest number so far that is above the current token"
    ].keys
    for row, tokens in enumerate(batch.tokens):
        values = [-99 if word == "=" else int(word) for word in task.words(tokens)]
        for query, current in enumerate(values):
            seen = values[: query + 1]
            wanted = min((value for value in seen if value > current), default=None)
            expected = [pos for pos, value in enumerate(seen) if value == wanted]
            assert keys[row, query].nonzero()[:, 0].tolist() == expected


def test_both_ends_of_a_connection_name_it():
    model, task = toy.load("motif")
    setting, story = Setting(model, task, None, 64, 0), Story()
    circuit.find(setting, story)
    told = {head: wiring(setting, story.circuit, head) for head in ("0.0", "1.1")}
    assert "writes to the keys of 1.1" in told["0.0"]
    assert "keys read 0.0 and 0.1" in told["1.1"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["filter-eager", "first-unique-published"])
def test_the_quick_search_finds_the_longest_shipped_programs(name):
    assert toy.decompile(*toy.load(name), quick=True).code is not None
