from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import toy
from toy.tasks.examples import Split, generator
from toy.tasks.motif import Motif

VARIANTS = [
    ("motif", {}),
    ("motif", dict(period=16)),
    ("motif", dict(distinct=True, letters=12, length=40)),
    ("first-unique", {}),
    ("first-unique", dict(letters=3, length=6)),
    ("addition", {}),
    ("addition", dict(digits=1)),
    ("addition", dict(digits=12)),
    ("filter", {}),
    ("filter", dict(categories=3, min_items=2, max_items=9, hold_out=False)),
    ("statements", {}),
    ("statements", dict(unseen=True, categories=8)),
]
every_variant = pytest.mark.parametrize(
    "task", [toy.get_task(n, **o) for n, o in VARIANTS], ids=str
)


def assert_solved(task, batch):
    for tokens, targets, scored in zip(batch.tokens, batch.targets, batch.scored, strict=True):
        answers = task.solve(task.words(tokens))
        assert scored.any()
        assert [answers[i] for i in scored.nonzero()] == [task.vocab[t] for t in targets[scored]]


@every_variant
@given(seed=st.integers(0, 2**32 - 1))
def test_generator_agrees_with_the_solver(task, seed):
    assert_solved(task, task.sample(4, seed))


@every_variant
def test_training_examples_are_right_too(task):
    if task.name == "filter":  # test_filter.py checks the soft targets
        task = replace(task, soft_targets=False)
    assert_solved(task, task.batch(task.generate_training(50, generator(Split.TRAINING, 0))))


def test_motif_odds_are_the_frequencies_over_every_motif():
    task = toy.get_task("motif", letters=3, length=7, min_period=1, max_period=4)
    weights = defaultdict(lambda: np.zeros(3))
    for period in task.periods:
        for motif in product(range(3), repeat=period):
            text = motif * 8
            for length in range(1, 8):
                weights[text[:length]][text[length]] += 3.0**-period
    examples = task.generate_training(200, generator(Split.TRAINING, 0))
    for tokens, odds in zip(examples.tokens.tolist(), examples.soft_targets, strict=True):
        counted = np.array([weights[tuple(tokens[:length])] for length in range(1, 8)])
        assert odds == pytest.approx(counted / counted.sum(1, keepdims=True), abs=1e-6)


def test_a_subclass_of_motif_is_trained_on_its_own_examples():
    class Pairs(Motif):
        def generate(self, n, rng):
            return self.repeat(self.draw_motifs(n, rng), np.full(n, 2))

    examples = Pairs().generate_training(20, generator(Split.TRAINING, 0))
    assert (examples.tokens[:, 2:] == examples.tokens[:, :-2]).all()
    assert examples.soft_targets is None


def test_motif_odds_stay_finite_for_long_periods():
    task = toy.get_task("motif", length=600, min_period=2, max_period=500)
    odds = task.generate_training(8, generator(Split.TRAINING, 0)).soft_targets
    assert odds.sum(-1) == pytest.approx(1, abs=1e-5)


def test_motif_doubles_letters_in_training_only():
    def share(draw):
        examples = draw(2000, generator(Split.TRAINING, 0))
        return examples.slices["letter twice or more in motif"].any(1).mean()

    task, by_chance = partial(toy.get_task, "motif", period=4), 1 - 25 * 24 * 23 / 26**3
    assert share(task().generate) == pytest.approx(by_chance, abs=0.03)
    assert share(task().generate_training) == 1
    assert share(task(doubles=0.5).generate_training) == pytest.approx(0.6, abs=0.04)
    assert share(task(period=2).generate_training) == pytest.approx(1 / 26, abs=0.02)
    assert share(task(distinct=True).generate_training) == 0


def test_first_unique_dwells_on_late_answers_in_training_only():
    def share_without_answer(draw):
        examples = draw(4000, generator(Split.TRAINING, 0))
        for tokens, targets in zip(examples.tokens[:100], examples.targets, strict=False):
            assert task().words(targets[1:]) == task().solve(task().words(tokens))[1:]
        return examples.slices["none unique"].mean()

    task = partial(toy.get_task, "first-unique")
    usual = share_without_answer(task().generate)
    assert share_without_answer(task(repeats=0).generate_training) == usual
    half, every = (share_without_answer(task(repeats=r).generate_training) for r in (0.5, 1))
    assert every > 2 * usual and half == pytest.approx((usual + every) / 2, rel=0.15)


def test_addition_dwells_on_nines_and_zeros_in_training_only():
    def shares(examples):
        a, b = examples.tokens[:, 1:4], examples.tokens[:, 6:9]
        return (a + b == 9).mean(), (a * b == 0).mean()

    rng, task = generator(Split.TRAINING, 0), partial(toy.get_task, "addition")
    assert shares(task().generate(9000, rng)) == pytest.approx((0.1, 0.19), abs=0.01)
    assert shares(task(nines=1).generate_training(9000, rng))[0] == 1
    assert shares(task(nines=0, zeros=1).generate_training(9000, rng))[1] == 1


@every_variant
def test_pairs_are_aligned_and_change_the_answer(task):
    clean, other = task.pairs(60, seed=1)
    assert torch.equal(clean.lengths, other.lengths)
    assert ((clean.targets != other.targets) & clean.scored).any(1).all()
    assert (other.targets[clean.scored] >= 0).all()
    assert_solved(task, clean)
    assert_solved(task, other)


@every_variant
def test_text_round_trips(task):
    batch = task.sample(30)
    for tokens, length in zip(batch.tokens, batch.lengths, strict=True):
        assert task.encode(task.decode(tokens).upper()) == tokens[:length].tolist()


@every_variant
def test_chunk_size_does_not_change_the_examples(task):
    small, large = (torch.cat([b.tokens for b in task.sample_chunks(2100, n)]) for n in (300, 5000))
    assert torch.equal(small, large)


def test_streams_never_meet():
    draws = {
        generator(s, seed, i).integers(2**62) for s in Split for seed in range(5) for i in range(5)
    }
    assert len(draws) == 25 * len(Split)


@pytest.mark.parametrize(
    ("name", "typed", "clean"),
    [
        ("motif", "A B C A B C", "abcabc"),
        ("motif", " a,b,c, a\tb c\r\n", "abcabc"),
        ("first-unique", "A b a", "?aba"),
        ("addition", "12 + 345", "0012+0345="),
        ("addition", "1,234+4,321 =", "1234+4321="),
        ("addition", "12+345=357", "0012+0345=0357"),
        ("addition", "1234+4321=55", "1234+4321=55"),
        ("filter", "apple truck dog ? which fruit", "apple truck dog ? which fruit :"),
        (
            "filter",
            "Apple, truck, dog. Which one is a fruit?",
            "apple , truck , dog ? which fruit :",
        ),
        ("filter", "How many fruits? - pear - cat - LIMON", "? count fruit - pear - cat - limón :"),
        ("filter", "B) gato A) uva ¿letra fruta?", "gato (b) uva (a) ? letra fruta :"),
        (
            "filter",
            "pear, bus and uva. Which is the first fruit?",
            "pear , bus , uva ? first fruit :",
        ),
        ("statements", "Apple is a fruit, dog is a tool.", "apple fruit dog tool ?"),
    ],
)
def test_input_as_people_type_it(name, typed, clean):
    task = toy.get_task(name)
    assert task.decode(task.encode(typed)) == clean


@pytest.mark.parametrize(
    ("name", "typed", "cause"),
    [
        ("motif", "  ", "empty"),
        ("motif", ",", "empty"),
        ("motif", "ab3", "'3'"),
        ("motif", "a" * 33, "33 tokens"),
        ("first-unique", "abz", "'z'"),
        ("first-unique", "a?b", "only at the start"),
        ("addition", "12", "not a sum"),
        ("addition", "5000+1", "4,999"),
        ("addition", "1+1=00002", "15 tokens"),
        ("filter", "apple banana ? which fruit", "'banana'"),
        ("filter", "apple dog", "question word"),
        ("filter", "apple dog ? label fruit", "label"),
        ("filter", "dog " * 7 + "? any fruit", "items"),
        ("statements", "apple dog", "claims"),
    ],
)
def test_bad_input_names_its_cause(name, typed, cause):
    with pytest.raises(toy.ToyError, match=cause):
        toy.get_task(name).encode(typed)


def test_cascading_slice_by_arithmetic():
    task = toy.get_task("addition")
    batch = task.sample(400)
    for tokens, member in zip(batch.tokens, batch.slices["cascading carry"], strict=True):
        a, b = map(int, task.decode(tokens)[:9].split("+"))
        expected = [
            a % p + b % p >= p and (a * 10 // p) % 10 + (b * 10 // p) % 10 == 9
            for p in (1000, 100, 10)
        ]
        assert member[9:12].tolist() == expected


def test_held_out_prompts_never_occur_in_training():
    task = toy.get_task("filter")
    for tokens in task.generate_training(1000, generator(Split.TRAINING, 0)).tokens:
        words = task.words(tokens)
        spanish = 36 <= tokens.min() < 72  # the items come first in the vocabulary
        assert ("," if spanish else "-") not in words


def test_running_targets_answer_the_list_so_far():
    task = toy.get_task(
        "filter",
        running=True,
        soft_targets=False,
        orders="before",
        questions="count,last",
        formats="plain",
    )
    examples = task.generate_training(20, generator(Split.TRAINING, 0))
    for tokens, targets in zip(examples.tokens, examples.targets, strict=True):
        for pos in np.nonzero(targets >= 0)[0]:
            assert task.read(task.decode(tokens[: pos + 1])).answer == task.vocab[targets[pos]]


def test_unseen_false_claims_are_unseen():
    def false_claims(task):
        batch = task.sample(3000)
        where = (batch.tokens == batch.answers[:, None]).byte().argmax(1, keepdim=True)
        return set(
            zip(
                batch.answers.tolist(),
                batch.tokens.gather(1, where + 1)[:, 0].tolist(),
                strict=True,
            )
        )

    seen, unseen = (false_claims(toy.get_task("statements", unseen=flag)) for flag in (False, True))
    assert (len(seen), len(unseen), seen & unseen) == (36 * 4, 36, set())


def test_one_row_of_a_batch_is_a_batch_whatever_kind_of_number_names_it():
    batch = toy.get_task("motif").sample(4)
    for row in (2, np.int64(2), batch.lengths.new_tensor(2)):
        assert batch[row].tokens.tolist() == [batch.tokens[2].tolist()]
