import pytest

import toy
from toy.studies import filter_story
from toy.studies.filter_programs import side_by_side, where_it_filters

GOALS = {"which": 0.98, "label": 0.98, "first": 0.9, "last": 0.9, "count": 0.8, "any": 0.8}


def top_token(outcomes):
    return outcomes["conditions"]["filter heads"]["top_token"]


@pytest.mark.slow
def test_the_shipped_model_filters():
    told = toy.filter_heads(*toy.load("filter")).to_dict()
    served = told["by_question"]["questions"]
    for question, goal in GOALS.items():
        assert served[question]["causality"]["top_token"] >= goal
    assert len({head for name in list(GOALS)[:4] for head in served[name]["heads"]}) <= 2
    assert told["causality"] >= told["top_token_causality"] >= 0.98
    for across, goal in {"languages": 0.95, "formats": 0.95, "questions": 0.85}.items():
        assert top_token(told["portability"][across]["crossing"]) >= goal
    assert top_token(told["key_swap"]) >= 0.95
    assert told["strategy"]["orders"]["before"]["flag_following"]["value"] <= 0.05

    one_layer = told["questions"]["one layer"]
    assert one_layer["which"] > 0.99 and one_layer["label"] < 0.5
    assert top_token(told["unmixed_control"]["crossing"]) < 0.5
    assert told["false_claims"]["finds"]["conditions"]["unseen false claims"]["value"] >= 0.95


@pytest.mark.slow
def test_the_question_can_be_chosen(cli):
    told = cli(
        "analyze", "filter", "filter-heads", "--question", "Count", "--examples", 32, "--json"
    )
    assert told.json["question"] == "count" and "key_swap" not in told.json
    assert told.json["top_token_causality"] > 0.6
    assert cli("analyze", "filter", "filter-heads", "--question", "most").refused("most", "count")


def test_the_story_follows_the_typed_prompt(monkeypatch):
    monkeypatch.setattr("toy.studies.findings.explain", filter_story.tell)
    model, task = toy.load("filter")
    told = toy.findings(model, task, input="? label tool: dog (b) saw (a) hat (c)", examples=64)
    numbers = told.to_dict()
    assert (numbers["order"], numbers["question"]) == ("before", "label")
    assert numbers["walkthrough"]["answer"] == numbers["walkthrough"]["raised"] == "(a)"
    assert numbers["questions"]["this model"] == {q: numbers["slices"][q] for q in task.questions}


@pytest.mark.slow
def test_the_programs_of_the_lazy_and_the_eager_model_differ():
    result = side_by_side({name: toy.load(name) for name in ("filter", "filter-eager")})
    lazy, eager = result.programs.values()
    assert min(lazy.match, eager.match) >= 0.98
    assert "lazy" in where_it_filters(lazy) and "flags" in where_it_filters(eager)
    assert "logits: same" in str(result)
