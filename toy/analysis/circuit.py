"""Which few edges are enough to do what the model does?"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from toy.analysis.breakdown import for_each_group
from toy.analysis.circuit_result import Circuit, CircuitScore
from toy.analysis.edges import exact_effects
from toy.analysis.inputs import analysis
from toy.analysis.interchange import Interchange
from toy.analysis.placed.describe import placed_circuit
from toy.analysis.prune import Pruner, Stage, random_circuit
from toy.analysis.roles import beats_majority, head_roles
from toy.analysis.single_answers import SingleAnswers
from toy.analysis.sizing import affordable, sized
from toy.analysis.sources import Source, choose_source
from toy.analysis.statistics import Ratio
from toy.analysis.typed import read_input
from toy.analysis.wiring import AlignedGraph, Wiring, alone, size_of
from toy.errors import ToyError, require_range
from toy.intervene.graph import EdgeGraph, EdgeNames, Mask
from toy.measures import Metric, choose_metric, is_right, metric_name
from toy.model.transformer import Transformer
from toy.progress import track
from toy.tasks.examples import MAX_SEED
from toy.tasks.task import Task
from toy.training.evaluate import tally_of

THRESHOLDS = (0.95, 0.9)  # the second serves if the first takes more than half of the edges
AGREEMENT = 0.95
SAFETY = 1.5  # intervals are widened by this, since the held-out answers are a sample too
FITTING_TOKENS = 4096
CHECKING_PAIRS = 512  # with fewer, only the whole graph would clearly agree
LADDER = 6  # circuits whose agreement is measured in one pass
RANDOM_CIRCUITS = 10
RANDOM_PAIRS = 256


@analysis
def discover(
    model: Transformer,
    task: Task | None,
    *,
    threshold: float | None = None,
    positions: bool = False,
    change: str | None = None,
    input: str | None = None,
    slice: str | None = None,
    by: str | None = None,
    metric: Metric = "kl",
    examples: int | None = None,
    seed: int = 0,
) -> Circuit:
    """The smallest circuit found that is faithful and gives the model's answers.

    With `threshold`, the smallest whose faithfulness clears that. Other pairs then judge it.
    With `positions`, each node has one, and the circuit is drawn over `input` or an example.
    With `change`, the circuit explains only what that kind of counterfactual alters.
    """
    if input is not None and not positions:
        raise ToyError("--input is the example that a circuit is drawn over. Add --positions.")
    if threshold is not None:
        require_range("threshold", threshold, 0.01, 1)
    graph, metric = EdgeGraph.of(model.config), choose_metric(metric)
    examples = sized(examples, 1024 if positions else 512, model, task, runs=64)
    source = choose_source(model, task, examples, seed, slice=slice)
    task = source.require_task()
    typed = None if input is None else read_input(model, task, input)
    if positions or change is not None:
        source = SingleAnswers.like(source, change, must_differ=change is not None)
    if not beats_majority(model, task):
        return without_edges(source, graph, metric)
    roles = head_roles(model, task)

    def circuit_of(part: Source) -> Circuit:
        if positions and isinstance(part, SingleAnswers):
            placed = AlignedGraph(part)
            scores, kept = find_circuit(part, placed, metric, threshold)
            return placed_circuit(replace(scores, roles=roles), part, placed, kept, typed)
        return plain_circuit(part, roles, metric, threshold)

    return for_each_group(source, by, circuit_of)


def plain_circuit(
    source: Source, roles: dict[str, str], metric: Metric = "kl", threshold: float | None = None
) -> Circuit:
    """One without positions, for a model that has learned its task."""
    graph, fitting = EdgeGraph.of(source.model.config), fitting_pairs(source)
    scores, kept = find_circuit(source, graph, metric, threshold)
    return replace(scores, roles=roles, edges=exact_effects(fitting, graph.named(kept)).edges)


def without_edges(source: Source, graph: Wiring, metric: Metric) -> Circuit:
    tally = tally_of(source.model, source.chunks())
    edges = size_of(graph, torch.ones(len(graph), dtype=torch.bool))
    return Circuit(source.subject, metric_name(metric), edges, tally.accuracy, tally.majority)


def find_circuit(
    source: Source, graph: Wiring, metric: Metric, threshold: float | None
) -> tuple[Circuit, Mask]:
    """A circuit's scores, and its edges."""
    pruner = Pruner(fitting_pairs(source), graph, metric)
    stages = list(track(pruner.shrink(), "Pruning", min(len(graph), 100)))
    chosen = pruner.exchange(faithful(stages, threshold), threshold) if threshold else None
    del pruner  # the runs that it holds take most of the memory
    if chosen is None:
        candidates = faithful_by_default(stages, len(graph))
        kept = agreeing(source, graph, [stage.kept for stage in candidates])
    else:
        stages = [chosen, *(stage for stage in stages if stage.size != chosen.size)]
        kept = chosen.kept

    score, knocked_out = judge(source, graph, [kept, ~kept], metric)
    rng, size = torch.Generator().manual_seed(source.seed), int(kept.sum())
    randoms = [random_circuit(graph, size, rng) for _ in range(RANDOM_CIRCUITS)]
    fewer = replace(source, examples=min(source.examples, RANDOM_PAIRS))
    scores = replace(
        without_edges(source, graph, metric),
        faithfulness=score.faithfulness,
        interval=score.interval,
        accuracy=score.accuracy,
        agreement=score.agreement,
        knocked_out=knocked_out,
        random=judge(source if leaves_out_examples(source) else fewer, graph, randoms, metric),
        curve=[
            {"edges": size_of(graph, stage.kept), "faithfulness": 1 - stage.lost.value}
            for stage in sorted(stages, key=lambda stage: stage.size)
        ],
    )
    return scores, kept


def fitting_pairs(source: Source) -> Source:
    """Few enough for the search to keep in memory, and to run hundreds of times."""
    wanted = min(source.examples // 2, max(FITTING_TOKENS // source.length, 4))
    wanted = max(wanted, min(16, source.examples))
    if leaves_out_examples(source):
        share_left = sum(len(batch) for batch in source.chunks()) / source.examples
        wanted = round(wanted / share_left)
    return source.fitting(wanted)


def leaves_out_examples(source: Source) -> bool:
    """A slice may drop most of them. Single answers are drawn until there are enough."""
    return bool(source.groups) and not isinstance(source, SingleAnswers)


def faithful(stages: Sequence[Stage], threshold: float) -> Sequence[Stage]:
    """From the whole graph down to the smallest circuit that clears the threshold."""
    clear = [index for index, stage in enumerate(stages) if stage.clears(threshold)]
    return stages[: max(clear, default=0) + 1]


def faithful_by_default(stages: Sequence[Stage], total_edges: int) -> Sequence[Stage]:
    strict, lenient = (faithful(stages, threshold) for threshold in THRESHOLDS)
    return strict if 2 * strict[-1].size <= total_edges else lenient


def agreeing(source: Source, graph: Wiring, circuits: Sequence[Mask]) -> Mask:
    """The smallest of ever smaller `circuits` that clearly gives the model's answers."""
    pairs = max(source.examples, affordable(CHECKING_PAIRS, source.model, source.task, runs=64))
    checking = replace(source.fitting(pairs), seed=(source.seed + 1) % MAX_SEED)
    good, bad = 0, len(circuits)  # the whole graph agrees
    while bad - good > 1:
        rungs = sorted({bad - min(2**step, bad - good - 1) for step in range(LADDER)})
        scores = judge(checking, graph, [circuits[rung] for rung in rungs], "kl")
        clear = [rung for rung, score in zip(rungs, scores, strict=True) if agrees(score)]
        good = max(clear, default=good)
        bad = min([rung for rung in rungs if rung > good], default=bad)
    return circuits[good]


def agrees(score: CircuitScore) -> bool:
    doubt = score.agreement - score.agreement_interval[0]
    if math.isnan(doubt):  # too few pairs for an interval
        doubt = 0
    return score.agreement - SAFETY * doubt >= AGREEMENT


@analysis
def faithfulness(
    model: Transformer,
    task: Task,
    edges: EdgeNames,
    *,
    slice: str | None = None,
    by: str | None = None,
    metric: Metric = "kl",
    examples: int = 512,
    seed: int = 0,
) -> CircuitScore:
    """Judge a circuit of your own, such as ["embed->1.0.v", "1.0->logits"]."""
    graph = EdgeGraph.of(model.config)
    source = choose_source(model, task, examples, seed, slice=slice)
    kept = graph.mask(edges)
    return for_each_group(source, by, lambda part: judge(part, graph, [kept], metric)[0])


def judge(
    source: Source, graph: Wiring, circuits: Sequence[Mask], metric: Metric = "kl"
) -> list[CircuitScore]:
    """Each circuit, run alone: every other edge carries the counterfactual's value."""
    ratios = [(Ratio(), Ratio(), Ratio()) for _ in circuits]
    for clean, other in source.pairs():
        pair = Interchange(source.model, clean, other, metric)
        models_answers = pair.score.unedited.max(-1).indices
        gaps, counts = clean.by_example(pair.gap), clean.scored.sum(1)
        for kept, (lost, right, agreed) in zip(circuits, ratios, strict=True):
            logits = pair.base.edited(*alone(graph, kept, pair))
            lost.add(clean.by_example(pair.effect(logits)), gaps)
            for ratio, answers in ((right, clean.answers), (agreed, models_answers)):
                hits = is_right(pair.score.scored(logits), answers)
                ratio.add(clean.by_example(hits.float()), counts)
        del pair  # before the next one's runs take as much memory again
    return [score_of(*circuit, never_above_one=metric == "kl") for circuit in ratios]


def score_of(lost: Ratio, right: Ratio, agreed: Ratio, never_above_one: bool) -> CircuitScore:
    least, most = lost.interval
    least = max(least, 0) if never_above_one else least
    interval = (1 - most, 1 - least)
    return CircuitScore(1 - lost.value, interval, right.value, agreed.value, agreed.interval)
