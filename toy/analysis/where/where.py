"""Where is this held? Patch what one change alters, and see which answers follow."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from toy.analysis.alignment import Name
from toy.analysis.breakdown import Means
from toy.analysis.inputs import analysis
from toy.analysis.single_answers import SingleAnswers
from toy.analysis.sizing import affordable, sized
from toy.analysis.sources import Source, choose_source
from toy.analysis.statistics import wilson
from toy.analysis.where.directions import STEPS, Directions, at_random, learn, ranks_up_to, varying
from toy.analysis.where.places import EMBED, NamedPairs, Place, places_of, share_moved, sites_of
from toy.analysis.where.result import Example, Moved, Rank, SmallestSet, Subspace, Where
from toy.analysis.where.smallest import smallest_set
from toy.measures import Metric, choose_metric, metric_name
from toy.model.transformer import Transformer
from toy.model.untrained import untrained
from toy.result import counted
from toy.tasks.task import Task

PAIRS = 256
PAIRS_PER_STEP = 64
MOST_SCORES = 2**23  # attention scores of one layer in such a step
LEARNING_ROUNDS = 4  # directions are learned on this many times the pairs that choose
LEARNING_TOKENS = 2**15  # but on no more than this, since their runs stay in memory
KEPT = 0.95  # of the answers that the whole set moves
RANDOM_SUBSPACES = 3


@analysis
def where(
    model: Transformer,
    task: Task | None,
    *,
    change: str | None = None,
    slice: str | None = None,
    by: str | None = None,
    metric: Metric = "logit_diff",
    examples: int | None = None,
    seed: int = 0,
) -> Where:
    """The sites that hold what `change` alters, the smallest set, and its fewest directions.

    The set and the directions are chosen on other pairs than those that give the figures.
    """
    source = SingleAnswers.like(choose_source(model, task, 1, seed, slice=slice), change)
    runs = len(sites_of(model.config)) * len(source.alignment.names) + 8 * STEPS
    source = replace(source, examples=sized(examples, PAIRS, model, task, runs))
    return locate(source, affordable(PAIRS, model, task, runs), choose_metric(metric), by)


def locate(
    source: SingleAnswers,
    fitting: int,
    metric: Metric = "logit_diff",
    by: str | None = None,
    in_full: bool = True,
) -> Where:
    """`where` on `source`. The choices are made on `fitting` other pairs.

    Unless `in_full`, it measures only the smallest set, and no directions.
    """
    model, config = source.model, source.model.config
    study = Study(source, metric, places_of(config, source.alignment, sites_of(config)))
    choosing = study.trials(model, source.fitting(fitting))
    chosen = smallest_set(choosing, study.places)
    search = None
    if chosen and in_full:
        learning = min(LEARNING_ROUNDS * fitting, LEARNING_TOKENS // source.length)
        search = search_directions(study, choosing, chosen, learning)
    return judge(study if in_full else replace(study, places=chosen), chosen, search, by)


@dataclass(frozen=True)
class Study:
    source: SingleAnswers
    metric: Metric
    places: list[Place]

    def trials(
        self, model: Transformer, pairs: Source, size: int | None = None
    ) -> list[NamedPairs]:
        return [
            NamedPairs(model, *pair, self.source.alignment, self.metric)
            for pair in pairs.pairs(size)
        ]


@dataclass(frozen=True)
class FoundDirections:
    """Directions at the smallest set, and their controls."""

    ranks: list[int]  # the last is the fewest that suffice
    span: int
    learned: Directions
    random: list[Directions]
    control: Transformer
    learned_on_control: Directions


def search_directions(
    study: Study, choosing: Sequence[NamedPairs], chosen: list[Place], examples: int
) -> FoundDirections:
    model, seed = study.source.model, study.source.seed
    pairs, goal = study.source.fitting(examples, turn=1), KEPT * share_moved(choosing, chosen)

    def fewest(directions: Directions) -> int:
        ranks = ranks_up_to(directions.shape[1])
        enough = (r for r in ranks if share_moved(choosing, chosen, directions[:, :r]) >= goal)
        return next(enough, span.shape[1])

    fitting_in_memory = MOST_SCORES // (max(1, model.config.n_heads) * study.source.length**2)
    a_step = max(1, min(PAIRS_PER_STEP, fitting_in_memory))
    # The largest differences are the first guess, which learning has to beat.
    trials = study.trials(model, pairs, a_step)
    span = varying(trials, chosen)
    learned = min(span, learn(trials, chosen, span, ranks_up_to(fewest(span))), key=fewest)
    ranks = ranks_up_to(fewest(learned))

    del trials  # before the control's take as much memory again
    control = untrained(model.config, seed)
    trials = study.trials(control, pairs, a_step)
    its_span = varying(trials, chosen)
    on_control = learn(trials, chosen, its_span, [min(r, its_span.shape[1]) for r in ranks])
    random = [at_random(span, seed + index) for index in range(RANDOM_SUBSPACES)]
    return FoundDirections(ranks, span.shape[1], learned, random, control, on_control)


def judge(
    study: Study, chosen: list[Place], search: FoundDirections | None, by: str | None
) -> Where:
    """Every figure of the result, on pairs that chose nothing."""
    source, means, example = study.source, Means(study.source, by), example_of(study)
    for base, donor in source.pairs():
        trials = NamedPairs(source.model, base, donor, study.source.alignment, study.metric)
        masks = torch.stack(list(trials.masks.values()))
        values = {
            "alone": trials.one_at_a_time(study.places),
            "unpatched": trials.moved(trials.base.logits),
            "whole": trials.outcome(trials.other.logits),
            "together": trials.follows(*trials.patches(chosen)),
            "named_at": masks.mT,
        }
        if search:
            control = NamedPairs(search.control, base, donor, study.source.alignment, "logit_diff")
            values["by_rank"] = moved_by_rank(trials, control, chosen, search)
        means.add(base, **values)

    def build(part: Source, **mean: Tensor) -> Where:
        index = 0 if part is source else 1 + means.groups.index(part.groups[-1])
        return result(study, part, int(means.counts[index]), example, chosen, search, **mean)

    return means.result(build)


def moved_by_rank(
    trials: NamedPairs, control: NamedPairs, chosen: list[Place], search: FoundDirections
) -> Float[Tensor, "rank 3 scored"]:
    """With the learned directions, with random ones, and in the untrained model."""

    def moved(run: NamedPairs, directions: Directions) -> Tensor:
        return run.follows(*run.patches(chosen, directions)).float()

    rows = []
    for rank in search.ranks:
        learned = moved(trials, search.learned[:, :rank])
        random = torch.stack([moved(trials, each[:, :rank]) for each in search.random]).mean(0)
        rows.append(
            torch.stack([learned, random, moved(control, search.learned_on_control[:, :rank])])
        )
    return torch.stack(rows)


def result(
    study: Study,
    part: Source,
    pairs: int,
    example: Example,
    chosen: list[Place],
    search: FoundDirections | None,
    *,
    alone: Float[Tensor, "place 2"],
    unpatched: Tensor,
    whole: Float[Tensor, " 2"],
    together: Tensor,
    named_at: Float[Tensor, "name pos"],
    by_rank: Float[Tensor, "rank 3"] | None = None,
) -> Where:
    # The positions at which each name was found. Names that no pair has are left out.
    found: dict[Name, list[int]] = {
        name: shares.nonzero()[:, 0].tolist()
        for name, shares in zip(study.source.alignment.names, named_at, strict=True)
        if shares.any()
    }
    sites = {}
    for place, (moved, effect) in zip(study.places, alone.tolist(), strict=True):
        if positions := found.get(place.position):
            site = "embed" if place.site == EMBED else str(place.site)
            index = positions[0] if len(positions) == 1 else None
            interval = wilson(moved * pairs, pairs)
            sites[place] = Moved(site, place.position, index, moved, interval, effect)

    smallest = subspace = None
    if chosen:
        members = [sites[place] for place in chosen if place in sites]
        moved, config = float(together), part.model.config
        is_late = any(place.site.is_late(config) for place in chosen)
        smallest = SmallestSet(members, moved, wilson(moved * pairs, pairs), is_late)
    if search and by_rank is not None:
        curve = [Rank(rank, *row) for rank, row in zip(search.ranks, by_rank.tolist(), strict=True)]
        basis = search.learned[:, : search.ranks[-1]].T
        subspace = Subspace(**vars(curve[-1]), of=search.span, curve=curve, basis=basis)
    return Where(
        source=", ".join([counted(pairs, "pair"), *(group.phrase for group in part.groups)]),
        change=study.source.change,
        metric=metric_name(study.metric),
        example=example,
        unpatched=float(unpatched),
        whole_input=float(whole[0]),
        gap=float(whole[1]),
        positions=list(found),
        site_names=list(dict.fromkeys(row.site for row in sites.values())),
        sites=sorted(sites.values(), key=lambda row: (-row.moved, -row.effect)),
        smallest=smallest,
        directions=subspace,
    )


def example_of(study: Study) -> Example:
    base, donor = next(study.source.pairs(1))
    task, end = study.source.alignment.task, int(base.scored.nonzero()[0, 1]) + 1
    labels = study.source.alignment.labels(base, donor.tokens)[0, :end].tolist()
    return Example(
        base=task.words(base.tokens[0, :end]),
        donor=task.words(donor.tokens[0, :end]),
        base_answer=task.output_vocab[int(base.targets[0, end - 1])],
        donor_answer=task.output_vocab[int(donor.targets[0, end - 1])],
        positions=[study.source.alignment.names[label] for label in labels],
    )
