import pytest
from pytest import approx

import toy
from toy.analysis.filtering.locate import asked, knockout, locate, search
from toy.analysis.filtering.portability import portability
from toy.analysis.filtering.queries import causality, classifier, key_swap, move_query, summed
from toy.analysis.filtering.strategy import strategy
from toy.analysis.filtering.trials import Trials, variant
from toy.tasks.lexicon import QUESTIONS


@pytest.fixture(scope="module")
def handmade():
    return toy.load("filter-handmade")


@pytest.mark.parametrize("question", QUESTIONS)
@pytest.mark.parametrize("source_question", ["which", "label", "count", "any"])
def test_targets_by_the_plain_solver(random_model, question, source_question):
    task = toy.get_task("filter")
    source_task, own = variant(task, source_question, "after"), variant(task, question, "after")
    trials = Trials.draw(random_model(task), own, 20, 0, source_task)
    for i, target in enumerate(trials.target):
        source, destination = task.words(trials.donor.tokens[i]), task.words(trials.base.tokens[i])
        moved = [*destination[:-2], source[-2], ":"]
        assert task.solve(moved)[-1] == task.vocab[target]
        assert task.vocab[target] not in (task.solve(source)[-1], task.solve(destination)[-1], None)
        assert trials.options[i, target]


def test_the_planted_head_is_located(handmade):
    assert locate(*handmade).heads == ["1.0"]
    assert search(*handmade, ["1.0"], examples=16).best[0][0] == ["1.0"]
    left = knockout(*handmade, ["1.0"], examples=64).conditions
    assert left["filter heads"].value < 0.15
    assert left["random other heads"].value == 1


@pytest.mark.parametrize("experiment", [causality, key_swap, summed])
def test_experiments_succeed_and_their_controls_fail(handmade, experiment):
    main, *controls = experiment(*handmade, ["1.0"], examples=64).conditions.values()
    assert (main.value, main.delta_logit) == approx((1, 10))
    assert [control.value for control in controls] == [0, 0, 0]


def test_the_planted_query_is_portable_and_classifies(handmade):
    for across in ("languages", "formats"):
        assert portability(*handmade, ["1.0"], across=across, examples=16).crossing.value == 1
    shares = classifier(*handmade, ["1.0"], examples=128).conditions
    assert shares["an untrained model"].value < 0.4 < shares["filter heads"].value == 1


def test_a_query_moves_between_prompts_of_different_lengths(handmade):
    moved = move_query(
        *handmade, ["1.0"], input="bus, pear, cat ? which vehicle", other="uva perro ? cuál fruta"
    )
    assert moved.answers == {"source": "uva", "before": "bus", "after": "pear"}
    assert moved.attention["after"][2] == approx(1)


def test_the_planted_model_is_lazy(handmade):
    for tests in strategy(*handmade, examples=32).orders.values():
        assert (tests.causality.value, tests.flag_following.value, tests.verdict) == (1, 0, "lazy")


def test_an_order_that_the_model_lacks_is_refused():
    with pytest.raises(toy.ToyError, match="order"):
        asked(toy.get_task("filter", orders="after"), "before")


def test_one_model_is_lazy_in_one_order_and_eager_in_the_other():
    model, task = toy.load("filter-eager")
    assert model.config.attention_mask is None
    result = strategy(model, task, examples=1000)
    before = result.orders["before"]
    assert max(before.causality.value, before.causality_later_heads.value) <= 0.05
    assert before.flag_following.value >= 0.9
    assert [result.verdict(order) for order in ("after", "before")] == ["lazy", "eager"]


def test_eager_filtering_under_a_mask_is_called_induced():
    names = "fruit, vehicle, animal"
    task = toy.get_task("filter", categories=3, languages="en", questions="which", orders="before")
    run = toy.train(task, mask_queries=":", mask_keys=names, heads=2, batch=32, steps=250)
    assert strategy(run.model, run.task).verdict("before") == "eager (induced)"


def test_a_task_with_other_words_than_the_models_is_refused(handmade):
    with pytest.raises(toy.ToyError, match="vocabulary"):
        causality(handmade[0], toy.get_task("filter", categories=3), ["1.0"])
