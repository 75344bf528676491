"""Where a head looks, in words."""

from toy.analysis.circuit_result import Circuit
from toy.analysis.habits import compared_positions, telling_position
from toy.analysis.pointers import best_pointer
from toy.intervene.graph import EdgeGraph
from toy.result import listing, percent
from toy.studies.story import Setting, Story

MOSTLY = 0.45  # of its attention, for a few positions to describe a head
STANDS_OUT = 0.25  # the least for the first of them
WIDELY = 0.75  # the entropy of its attention, as a share of that of even attention
USUALLY = 0.8  # of the answers, at which a rule finds a key
LOOKS = {
    "previous token": "looks at the previous token",
    "duplicate token": "looks at earlier copies of the current token",
    "induction": "looks at the token after an earlier copy of the current token",
    "self": "looks at its own position",
    "first position": "looks at the first position",
    "answer token": "looks at a token that is the right answer",
}
# A head may rest on one place until it finds something, and finding the answer does not say how.
SAY_LITTLE = ("self", "first position", "answer token")
SHAPELESS = {
    "broad": "spreads its attention widely",
    "fixed positions": "spreads its attention in much the same way on every input",
    "mixed": "has no one place that it looks at",
}


def looks(setting: Setting, story: Story, head: str) -> str:
    """By its role or, where no standard role fits, by what chooses its keys and where they lie."""
    scores, role = setting.heads, str(setting.heads.roles[head])
    layer, index = setting.model.config.locate(head)
    measured = chooses(setting, head)
    how = measured or story.phrases.get(head)
    if role not in SHAPELESS:
        if role not in SAY_LITTLE or not how:
            return by_role(setting, head, role)
        if measured and role != "answer token":
            return f"{how}; averaged over all positions, it {by_role(setting, head, role)}"
        return f"{by_role(setting, head, role)}; it {how}"
    if counts_tokens(setting, head) and not measured:
        return f"{SHAPELESS['broad']}, which gives it a rough count of each token so far"

    places, when = scores.favourites.get(head, {}), ""
    if acts_where_it_answers(setting, story.circuit, head):
        places, when = setting.answering[layer].favourites(index), " from the answer's position"
        if contrast := by_answer(setting, head):
            return f"{how or 'shifts its attention with the answer'}; {contrast}"
    if sum(places.values()) < MOSTLY or max(places.values()) < STANDS_OUT:
        return how or SHAPELESS[role]
    shares = listing([f"{place} ({percent(share, 0)})" for place, share in places.items()])
    if not how or (role == "fixed positions" and not measured):
        return f"gives its attention{when} to {shares}"
    return f"{how}; on average its attention{when} goes to {shares}"


def counts_tokens(setting: Setting, head: str) -> bool:
    """Not if it attends widely elsewhere, but picks something out where an answer is due."""
    layer, index = setting.model.config.locate(head)
    if layer or setting.heads.score(head, "spread") < WIDELY:
        return False
    return (setting.answering[0].scores(index)["spread"] or 0) >= WIDELY


def by_role(setting: Setting, head: str, role: str) -> str:
    scores = setting.heads
    name = next(name for name in scores.chance[head] if name.replace("_", " ") == role)
    share, chance = (percent(table[head][name], 0) for table in (scores.heads, scores.chance))
    article = "the " * (name in setting.task.token_groups())
    place = LOOKS.get(role, f"looks at {article}{role}")
    return f"{place} ({share} of its attention, where even attention gives {chance})"


def chooses(setting: Setting, head: str) -> str | None:
    """A rule that the head has been seen to follow."""
    layer, index = setting.model.config.locate(head)
    is_last = layer == setting.model.config.n_layers - 1
    if not is_last and (found := compared_positions(setting.own_answers[1], head)):
        pairs = listing([f"{query} with {key}" for query, key in found.pairs])
        return (
            f"compares position {pairs}: the earlier gets {percent(found.if_equal, 0)} of its "
            f"attention if their tokens are equal, and otherwise {percent(found.otherwise, 0)}"
        )
    if frequency := setting.waves.get(head):
        return f"prefers tokens on one side of the circle of frequency {frequency}"
    answering = setting.answering[layer]
    if rule := best_pointer(answering, index):
        share, chance = answering.scores(index)[rule], answering.chance()[rule]
        if answering.coverage()[rule] < USUALLY:
            rule += ", on inputs that have any"
        when = "" if is_last else ", seen from the answer's position"
        return (
            f"gives {percent(share, 0)} of its attention to {rule}{when} "
            f"(even attention: {percent(chance, 0)})"
        )
    return None


def by_answer(setting: Setting, head: str) -> str | None:
    if not (found := telling_position(setting.own_answers[1], head)):
        return None
    answer, pos, share, otherwise = found
    return (
        f"where the model says “{setting.model.config.output_vocab[answer]}” it gives "
        f"{percent(share, 0)} to position {pos}, and otherwise {percent(otherwise, 0)}"
    )


def acts_where_it_answers(setting: Setting, circuit: Circuit | None, head: str) -> bool:
    """Logits and the last layer's queries read a head only at the position of the answer."""
    leaving = [row for row in circuit.edges if row.source == head] if circuit else []
    if not leaving:
        return head in setting.layer(-1)
    reader = EdgeGraph.of(setting.model.config).find(leaving[0]).target
    return reader.head is None or (reader.kind == "q" and str(reader.owner) in setting.layer(-1))
