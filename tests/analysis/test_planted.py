"""Each analysis on the hand-built models, whose circuits are known."""

import pytest
import torch
from pytest import approx

import toy
from toy.analysis.prune import random_circuit
from toy.intervene.graph import EdgeGraph
from toy.studies.shipped import SHIPPED

SHARED = {("embed", "0.0.v"), ("embed", "1.0.v"), ("1.0", "logits")}
PLANTED = {
    "motif-handmade": SHARED | {("0.0", "1.0.k"), ("embed", "1.0.q")},
    "filter-handmade": SHARED | {("0.0", "1.0.q"), ("embed", "1.0.k")},
}
both = pytest.mark.parametrize("name", PLANTED)


@both
def test_the_shipped_file_is_the_code(name):
    built, loaded = SHIPPED[name][1]()[0].state_dict(), toy.load(name)[0].state_dict()
    assert all(torch.equal(built[key], loaded[key]) for key in built)


@both
def test_discovery_returns_exactly_the_planted_edges(name):
    circuit = toy.discover(*toy.load(name), examples=64)
    assert {(edge.source, edge.target) for edge in circuit.edges} == PLANTED[name]
    assert (circuit.faithfulness, circuit.accuracy) == approx((1, 1), abs=1e-4)
    assert circuit.knocked_out.faithfulness == approx(0, abs=1e-4)
    assert "only position" in str(circuit)


@both
@pytest.mark.parametrize("method", ["exact", "attribution"])
def test_only_planted_edges_have_an_effect(name, method):
    result = toy.edges(*toy.load(name), method=method, examples=32)
    assert {(e.source, e.target) for e in result.edges if abs(e.effect) > 1e-3} == PLANTED[name]
    assert method == "exact" or result.agreement.pearson > 0.8


@both
def test_the_other_analyses_find_the_planted_heads(name):
    model, task = toy.load(name)
    size = dict(examples=32)
    assert toy.accuracy(model, task, examples=300).accuracy == 1
    roles = toy.heads(model, task, **size).roles
    expected = (
        ("previous token", "induction")
        if name == "motif-handmade"
        else ("category word", "answer token")
    )
    assert (roles["0.0"], roles["1.0"]) == expected
    for row in toy.ablation(model, task, **size).rows:
        assert (row.accuracy == 1) == (not {"0.0", "1.0"} & set(row.heads))
    assert [name for name, effect in toy.paths(model, task, **size).effects.items() if effect] == [
        "1.0"
    ]
    assert [name for name, matrix in toy.ov(model, task).circuits.items() if matrix.any()] == [
        "1.0"
    ]
    assert [
        head for head, own in toy.patching(model, task, **size).effects.items() if any(own)
    ] == ["0.0", "1.0"]
    effects = toy.effects(model, task, **size)
    assert effects.direct["0.0"] == 0 < effects.total["0.0"]
    assert effects.direct["1.0"] == approx(effects.gap)
    shares = toy.lens(model, task, **size).accuracy
    assert shares["layer 0"] < 0.2 < shares["layer 1"] == 1


@pytest.mark.parametrize("name", ["filter", "filter-unmixed"])
def test_looking_back_from_a_repeated_separator_is_not_induction(name):
    scores = toy.heads(*toy.load(name), examples=200)
    assert scores.score(scores.best("induction"), "induction") > 0.5
    assert scores.with_role("induction") == []


def test_fixed_positions_are_named(monkeypatch):
    model, task = toy.load("addition")
    monkeypatch.setattr(type(task), "attention_scores", toy.Task.attention_scores)
    result, mean = (
        toy.heads(model, task, examples=50),
        model.run(task.sample(50).tokens)["1.0.pattern"].mean(0),
    )
    share = float(mean[range(9, 13), range(5, 9)].mean())  # the second number's digit
    assert result.favourites["1.0"] == approx({"4 back": share})
    assert list(result.favourites) == result.with_role("fixed positions")
    assert "4 back" in str(result)


def test_composition_and_copying_of_the_induction_model():
    model, task = toy.load("motif-handmade")
    links = toy.ov(model, task).composition
    assert [(c.source, c.target, c.q, c.v) for c in links if c.k] == [("0.0", "1.0", 0, 0)]
    assert toy.heads(model, task, examples=4).heads["1.0"]["copying"] == approx(1)


def test_a_model_that_has_not_learned_has_no_circuit(random_model):
    task = toy.get_task("first-unique")
    circuit = toy.discover(random_model(task), task)
    assert (circuit.to_dict()["edges"], circuit.to_dict()["faithfulness"]) == ([], None)
    assert "No circuit" in str(circuit)
    assert "no circuit" in " ".join(
        str(toy.findings(random_model(task), task, examples=20)).split()
    )


def test_random_circuits_have_the_size_asked_for(random_model):
    graph, rng = EdgeGraph.of(random_model().config), torch.Generator().manual_seed(0)
    assert [int(random_circuit(graph, size, rng).sum()) for size in (1, 5, 20, 52)] == [
        1,
        5,
        20,
        52,
    ]


def test_results_accept_names_as_people_write_them():
    model, task = toy.load("motif-handmade")
    scores = toy.heads(model, task, examples=4)
    assert [scores.best("Induction"), *scores.with_role("previous_token")] == ["1.0", "0.0"]
    with pytest.raises(toy.ToyError, match="induction"):
        scores.best("inductoin")
    assert toy.ablation(model, task, examples=4).without("1.1, 0.1").accuracy == 1
    edges = toy.edges(model, task, examples=8).edges[:5]
    assert toy.faithfulness(model, task, edges, examples=8).faithfulness == approx(1)


def test_a_circuit_of_your_own_is_a_result_whose_interval_ends_at_one():
    model, task = toy.load("motif")
    every = EdgeGraph.of(model.config).edges
    for cut in every[-5:]:
        edges = ", ".join(str(edge) for edge in every if edge != cut)
        score = toy.faithfulness(model, task, edges, examples=8)
        assert score.faithfulness <= score.to_dict()["interval"][1] <= 1
    assert "Faithfulness" in str(score)


def test_an_input_without_an_answer_has_no_accuracy():
    result = toy.accuracy(*toy.load("motif-handmade"), input="abcde")
    assert result.to_dict()["accuracy"] is None
    assert result.prediction.tokens == list("abcde") and "no accuracy" in str(result)


def test_too_few_examples_for_an_interval_still_give_the_planted_circuit():
    model, task = toy.load("motif-handmade")
    few, many = (toy.discover(model, task, examples=examples) for examples in (3, 64))
    assert {(e.source, e.target) for e in few.edges} == {(e.source, e.target) for e in many.edges}
    assert "too few for an interval" in " ".join(str(few).split())
