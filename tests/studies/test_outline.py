"""The outline of the algorithm: rules, layers and waves, where the truth is known."""

from dataclasses import replace
from itertools import accumulate

import pytest
import torch
from pytest import approx

import toy
from toy.analysis.geometry import geometry
from toy.analysis.habits import compared_positions
from toy.analysis.layers import least_squares, rebuild
from toy.analysis.own_answers import OwnAnswers, kept_when_shuffled
from toy.analysis.quantities import NONE, quantities
from toy.analysis.rules.find import find_rule
from toy.analysis.sources import choose_source
from toy.analysis.waves import circle_use, head_wave
from toy.studies.general.heads import beyond_resampling
from toy.studies.story import Setting
from toy.training.device import cpu_settings


def own_answers(model, task, examples=600):
    source = choose_source(model, task, examples)
    return OwnAnswers(source.fitting(examples)), OwnAnswers(source)


def blank_model(task, **sizes):
    return toy.Transformer(
        toy.Config(tuple(task.vocab), tuple(task.output_vocab), task.n_ctx, **sizes)
    )


def rule_of(function, **options):
    """The rule of a model that is always right."""
    task = toy.task(function, **options)
    both = own_answers(blank_model(task, n_layers=0), task)
    for each in both:
        each.answers = each.batch.answers
    return find_rule(*both)


def is_balanced(brackets):
    depths = list(accumulate(1 if bracket == "(" else -1 for bracket in brackets))
    return "yes" if min(depths) >= 0 and depths[-1] == 0 else "no"


@pytest.mark.parametrize(
    ("function", "options", "phrases"),
    [
        (max, {"length": 4}, ["is the largest number so far"]),
        (lambda x: x[::-1], {"length": 4}, ["position (7 − the current position)"]),
        (sorted, {"length": 5}, ["still to be written", "smallest number so far that is above"]),
        (lambda x: sum(x) % 7, {"length": 3}, ["sum of the numbers so far, modulo 7"]),
        (lambda x: x[0] * x[2] % 10, {"length": 5}, ["0 times the token at position 2, modulo"]),
        (lambda x: max(x) - min(x), {"length": 5}, ["largest number so far minus the smallest"]),
        (
            is_balanced,
            {"symbols": "()", "length": 8},
            ["“yes” if", "lowest point of the running count of “(”"],
        ),
        (
            lambda x: str(x == x[::-1]),
            {"symbols": "abc", "length": 4},
            ["0 equals the token at position 3", "1 equals the token at position 2"],
        ),
        (
            lambda x: ["few", "some", "many"][min(2, x.count("a") // 2)],
            {"symbols": "abcde", "length": 10},
            ["count of “a”: 0 or 1 gives “few”, 2 or 3 gives “some”, 4 to"],
        ),
    ],
)
def test_the_rule_of_a_function_is_that_function(function, options, phrases):
    rule = rule_of(function, **options)
    assert rule.match > 0.99
    assert [phrase for phrase in phrases if phrase not in rule.words] == []


@pytest.mark.parametrize("kinds", [2, 10])
def test_answers_without_a_pattern_get_no_rule(kinds):
    assert rule_of(lambda x: hash(tuple(x)) // 7 % kinds, length=6) is None


def test_no_quantity_looks_ahead():
    task = toy.task(sorted, symbols=range(3), length=4)
    batch, config = task.sample(200), blank_model(task).config
    changed = replace(
        batch, tokens=torch.cat([batch.tokens[:, :2], batch.tokens[:, 2:].flip(0)], 1)
    )
    for one, other in zip(quantities(config, batch), quantities(config, changed), strict=True):
        assert torch.equal(one.values[:, :2], other.values[:, :2]), one.name


def test_the_token_after_a_copy_equals_brute_force():
    model, task = toy.load("motif-handmade")
    batch = task.sample(5)
    found = {each.name: each.values for each in quantities(model.config, batch)}
    for row, tokens in enumerate(batch.tokens.tolist()):
        firsts = [tokens.index(token) for token in tokens]
        expected = [tokens[first + 1] if first < pos else NONE for pos, first in enumerate(firsts)]
        assert (
            found["the token after the first copy of the current token"][row].tolist() == expected
        )


def test_the_hand_built_layers_are_described_as_built():
    fitting, judging = own_answers(*toy.load("motif-handmade"), examples=200)
    assert rebuild(fitting, judging, 0).quantities == ["the previous token"]
    assert judging.kept_when_averaged("0.pattern", fitting) == approx(1)
    assert judging.kept_when_averaged("1.pattern", fitting) < 0.5


def adder(modulus, frequency):
    """One head, whose scores are a sine in the token and whose values are a cosine and a sine."""
    task = toy.task(lambda x: sum(x) % modulus, symbols=range(modulus), length=2)
    model = blank_model(task, n_layers=1, n_heads=1, d_model=6, d_head=2, layer_norm=False)
    angles = 2 * torch.pi * frequency * torch.arange(modulus) / modulus
    waves, head = torch.stack([angles.cos(), angles.sin()], 1), model.blocks[0]
    model.W_E[:modulus, :2], model.W_E[task.vocab.index("="), 2] = waves, 1
    head.W_Q[0, 2, 0], head.W_K[0, 1, 0], head.W_K[0, 2, 0] = 1, 1, -30
    head.W_V[0, :2], head.W_O[0, :, 4:] = torch.eye(2), torch.eye(2)
    model.W_U[4:, :modulus] = waves.T
    return model, task


@pytest.mark.parametrize("frequency", [2, 5])
def test_a_planted_wave_is_found_in_its_head_and_is_needed(frequency):
    model, task = adder(13, frequency)
    own, _ = own_answers(model, task, examples=2000)
    words = list(task.vocab[:13])
    circle = geometry(words, model.W_E[:13].double())
    use = circle_use(own, "embedding", circle)
    assert use.with_only_these > 0.9 > 0.3 > use.without_these
    assert kept_when_shuffled(own, 0)[2] > 0.9
    own.answers = own.batch.answers
    assert head_wave(own, "0.0", words) == frequency
    model.blocks[0].W_K[0, 1, 0] = 0  # even attention multiplies nothing
    assert head_wave(own_answers(model, task)[0], "0.0", words) is None


def test_a_head_that_compares_two_positions_is_told_from_one_that_seeks_copies():
    task = toy.task(max, symbols=range(4), length=4)
    model = blank_model(task, n_layers=2, n_heads=1, d_model=16, d_head=16, layer_norm=False)
    head = model.blocks[0]
    model.W_E[:, :5], model.W_pos[:, 8:13] = torch.eye(5), torch.eye(5)
    head.W_K[0], head.W_Q[0, :4, :4] = 40 * torch.eye(16), 2 * torch.eye(4)
    head.W_Q[0, 8:13, 8:13] = -torch.eye(5)  # it rests on itself, unless there is an earlier copy
    assert compared_positions(own_answers(model, task)[0], "0.0") is None
    head.W_Q[0, 8:13, 8:13] = -5 + 4 * torch.eye(5)
    head.W_Q[0, 8 + 3, 8 + 0] = head.W_Q[0, 8 + 2, 8 + 1] = 0
    assert compared_positions(own_answers(model, task)[0], "0.0").pairs == [(2, 1), (3, 0)]


def test_a_head_that_the_pairs_never_test_is_not_passed_off_as_spare():
    setting = Setting(*toy.load("filter"), None, 100, 0)
    (told,) = beyond_resampling(setting, "0.1", 0.03)  # it reads the question, which a pair keeps
    assert "It is needed" in told


def test_wide_fits_work_after_the_threads_have_been_set():
    rng = torch.Generator().manual_seed(0)
    inputs = torch.randn(400, 8, 200, generator=rng)
    weights = torch.randn(8, 200, 3, generator=rng)
    with cpu_settings(threads=2):
        found = least_squares(inputs, torch.einsum("bpf,pfd->bpd", inputs, weights))
    assert torch.allclose(found, weights, atol=1e-3)
