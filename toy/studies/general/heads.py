"""The heads that matter: what each looks at, reads, writes and serves."""

from collections.abc import Sequence

from toy.analysis.attention_stats import attention_stats
from toy.analysis.circuit_result import Circuit
from toy.analysis.edges import EdgeEffect
from toy.analysis.importance import Importance, Served
from toy.analysis.roles import UNUSED
from toy.analysis.sources import Source
from toy.intervene.graph import Edge, EdgeGraph, Node
from toy.model.config import Config
from toy.result import Figure, Heatmap, listing, percent
from toy.studies.general.looks import looks
from toy.studies.story import Setting, Story

HEADS_TOLD = 6
HEADS_DRAWN = 12
LONGEST_DRAWN = 128
GROUPS_NAMED = 8
WORTH_NAMING = 0.2  # of a head's largest edge
SPARE = 0.2  # a head that loses fewer answers is also ablated in other ways
HARDLY = 0.005  # of the answers
NEARLY_ALL, CLEARLY = 0.95, 0.1  # of the answers
COPIES = 0.6  # a copying score beyond this is worth a word
INPUTS = {"q": "queries", "k": "keys", "v": "values"}


def measure(setting: Setting, story: Story) -> None:
    """What `tell` needs, apart from the program. The setting keeps it."""
    if any(setting.heads.roles.values()):
        _ = setting.importance, setting.answering


def tell(setting: Setting, story: Story) -> None:
    scores = setting.heads
    roles = {head: role for head, role in scores.roles.items() if role}
    if not roles or not setting.has_learned:
        story.add(
            "Where the heads look", *scores.describe(), heads=scores.heads, roles=scores.roles
        )
        return
    found = setting.importance
    used = [head for head in roles if roles[head] != UNUSED]
    story.descriptions = {head: looks(setting, story, head) for head in used}
    told = sorted(used, key=lambda head: -scores.effects[head])[:HEADS_TOLD]
    story.add(
        "The heads",
        "To ablate a head, we give it its output from a similar input with another answer "
        "(resampling), and count the right answers that are lost. Of what a head reads and "
        "writes, only the strong connections are named."
        + " Most inputs have the usual answer, so losing a rare one adds little overall."
        * setting.own_answers[1].is_lopsided,
        *(about_head(setting, story, found, head) for head in used if head in told),
        *about_the_rest(setting, story, found, [head for head in used if head not in told]),
        *mean_attention(setting, setting.few, used),
        heads=scores.heads,
        roles=scores.roles,
        descriptions=story.descriptions,
        answers_lost=found.lost,
        redundant_sets=found.redundant,
        serves=found.serves,
    )


def about_head(setting: Setting, story: Story, found: Importance, head: str) -> str:
    role = setting.heads.roles[head]
    name = f"{head} ({role})" if role in ("induction", "duplicate token") else head
    sentences = [f"- {name} {story.descriptions[head]}."]
    hidden = beyond_resampling(setting, head, found.lost[head]) if found.lost[head] < SPARE else []
    if story.circuit is not None and (connections := wiring(setting, story.circuit, head)):
        sentences.append(connections)
    elif story.circuit is not None and not hidden:
        sentences.append("The circuit, below, does without it.")
    lost = f"Ablating it loses {percent(found.lost[head], 0)}"
    if found.lost[head] < HARDLY:
        lost = f"It moves the logits, but ablating it alone loses {percent(found.lost[head], 0)}"
    served = found.serves.get(head)
    sentences.append(f"{lost} overall ({about_served(served)})." if served else f"{lost}.")
    return " ".join([*sentences, *hidden])


def beyond_resampling(setting: Setting, head: str, lost: float) -> list[str]:
    """Resampling misses whatever is the same in an input and in its partner."""
    fitting, judging = setting.own_answers
    averaged = judging.kept_when_averaged(f"{head}.z", fitting)
    if averaged < 1 - lost - CLEARLY and not judging.is_lopsided:
        return [
            "That is because similar inputs share what it carries. It is needed: with its "
            f"average output, just {percent(averaged, 0)} of the answers stay."
        ]
    if averaged >= NEARLY_ALL > CLEARLY + (zeroed := judging.kept(f"{head}.z", "zero")):
        return [
            "For most answers it only adds a constant for the position: with that alone "
            f"{percent(averaged, 0)} of the answers stay, and with no output {percent(zeroed, 0)}."
        ]
    return []


def wiring(setting: Setting, circuit: Circuit, head: str) -> str:
    """What the head reads and writes, by the strongest of its edges in the circuit."""
    edges = strong_edges(setting.model.config, circuit)
    readers = sorted(edge.target for edge in edges if str(edge.source) == head)
    if not readers:
        return ""
    kinds_by_sources: dict[str, list[str]] = {}
    for kind, word in INPUTS.items():
        if sources := sorted(edge.source for edge in edges if str(edge.target) == f"{head}.{kind}"):
            names = ["the embedding" if node.head is None else str(node) for node in sources]
            kinds_by_sources.setdefault(listing(names), []).append(word)
    reads = [f"{listing(kinds)} read {sources}" for sources, kinds in kinds_by_sources.items()]
    reading = f"Its {'; its '.join(reads)}. " if reads else ""
    return f"{reading}It writes to {written_to(setting, head, readers)}."


def strong_edges(config: Config, circuit: Circuit) -> set[Edge]:
    """Those that matter to the head at either end, so that both ends tell the same."""
    graph, rows = EdgeGraph.of(config), []
    for head in config.heads:
        rows += strongest([row for row in circuit.edges if row.source == head])
        rows += strongest([r for r in circuit.edges if str(graph.find(r).target.owner) == head])
    return set(graph.parse(rows))


def strongest(edges: Sequence[EdgeEffect]) -> list[EdgeEffect]:
    largest = max((abs(edge.effect) for edge in edges), default=0)
    return [edge for edge in edges if abs(edge.effect) >= WORTH_NAMING * largest]


def written_to(setting: Setting, head: str, readers: Sequence[Node]) -> str:
    heads_by_kind = {
        word: [str(node.owner) for node in readers if node.kind == kind]
        for kind, word in INPUTS.items()
    }
    kinds_by_heads: dict[str, list[str]] = {}
    for word, heads in heads_by_kind.items():
        if heads:
            kinds_by_heads.setdefault(listing(heads), []).append(word)
    places = [f"the {listing(kinds)} of {heads}" for heads, kinds in kinds_by_heads.items()]
    if any(node.head is None for node in readers):
        copying = setting.heads.score(head, "copying")
        what = "raising" if copying > 0 else "lowering"
        places.append("the logits" + f", {what} the token that it sees" * (abs(copying) > COPIES))
    return "; ".join(places)


def as_ranges(names: list[str]) -> list[str]:
    """Such as ["6 to 19"], if they are whole numbers in a row."""
    if len(names) > 3 and all(name.isdecimal() for name in names):
        first = int(names[0])
        if names == [str(first + step) for step in range(len(names))]:
            return [f"{names[0]} to {names[-1]}"]
    return names


def about_served(served: Served) -> str:
    names = as_ranges(served.groups)
    if len(names) > GROUPS_NAMED + 1:
        names = [*names[:GROUPS_NAMED], "others"]
    listed = " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    where = {
        "position": f"at position {listed}",
        "answer": f"where the answer is {listed}",
        "slice": f"in the slice “{listed}”",
    }
    elsewhere = percent(served.lost_elsewhere, 0)
    return f"{percent(served.lost, 0)} {where[served.by]}, and {elsewhere} elsewhere"


def about_the_rest(
    setting: Setting, story: Story, found: Importance, minor: Sequence[str]
) -> list[str]:
    sentences = []
    if minor:
        most = percent(max(found.lost[head] for head in minor), 0)
        sentences.append(f"Also used: {listing(minor)}. Ablating one loses at most {most}.")
    for heads in found.redundant:
        sentences.append(
            f"Heads {listing(heads.heads)} partly cover for one another (they are redundant): "
            "ablating one loses at most "
            f"{percent(heads.lost_alone, 0)}, and ablating all loses {percent(heads.lost, 0)}."
        )
    if unused := setting.heads.with_role(UNUSED):
        together = percent(found.lost_without_unused, 0)
        them = "them all" if len(unused) > 1 else "it"
        sentences.append(f"Unused, or nearly: {listing(unused)}. Ablating {them} loses {together}.")
        kept = story.program.descriptions if story.program else {}
        if in_program := [head for head in unused if head in kept]:
            sentences.append(f"The program still has {listing(in_program)}, for small effects.")
    if found.redundant or 2 * len(unused) >= len(found.lost) > 2:
        sentences.append(
            "A smaller model would be easier to read: try `toy train TASK --smallest`."
        )
    return [" ".join(sentences)] if sentences else []


def mean_attention(setting: Setting, source: Source, heads: Sequence[str]) -> list[Figure]:
    if not heads or source.length > LONGEST_DRAWN:
        return []
    layers, labels, charts = attention_stats(source), [str(n) for n in range(source.length)], []
    for head in heads[:HEADS_DRAWN]:
        layer, index = setting.model.config.locate(head)
        title, pattern = f"{head}: {setting.heads.roles[head]}", layers[layer].mean_pattern(index)
        charts.append(Heatmap(title, pattern, labels, labels, "key", "query", False, limit=1))
    caption = "Mean attention by position. Blank rows have no choice, or reach no answer."
    return [Figure(charts, 3 if len(charts) in (5, 6, 9) else 4, caption, compact=True)]
