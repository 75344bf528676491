"""How a model filters a list: the short story, and every experiment on filter heads."""

from dataclasses import replace

from toy.analysis.filtering.false_claims import false_claims
from toy.analysis.filtering.locate import Located, asked, knockout, locate, search
from toy.analysis.filtering.portability import portability
from toy.analysis.filtering.queries import causality, classifier, key_swap, move_query, summed
from toy.analysis.filtering.strategy import strategy
from toy.analysis.filtering.trials import Trials, filter_task
from toy.errors import ToyError
from toy.model.transformer import Transformer
from toy.result import Bars, Block, Figure, Table, listing, percent
from toy.studies.story import Setting, Story, shipped
from toy.tasks.filter import Filter
from toy.tasks.task import Task
from toy.training.evaluate import evaluate

STORY_TRIALS = 256


def tell(setting: Setting, story: Story) -> None:
    shortcut(setting, story)
    small = replace(setting, examples=min(setting.examples, STORY_TRIALS))
    order = asked(setting.task, None).orders[0]
    found = locate(setting.model, setting.task, seed=setting.seed)
    transplanting(small, story, found, order, None)
    if found.heads:
        languages = portability(setting.model, setting.task, found.heads, **small.size)
        if languages.crossing:
            text = f"Between languages, causality is {languages.crossing.value:.2f}."
            story.add(
                "Portability",
                f"{text} The analysis `filter-heads` has formats, questions and more.",
                languages=languages,
            )
    lazy_or_eager(small, story, {order: found.heads}, order, compare=False)


def tell_statements(setting: Setting, story: Story) -> None:
    result = false_claims(setting.model, setting.task, input=setting.input, **setting.size)
    story.add("A head that finds the false claim", *result.describe(), false_claims=result)


def filter_heads(
    model: Transformer,
    task: Task | None,
    *,
    order: str | None = None,
    input: str | None = None,
    other: str | None = None,
    examples: int = 512,
    seed: int = 0,
) -> Story:
    """Every experiment on filter heads, with its controls. `other` lends its query to `input`."""
    setting, story = Setting(model, filter_task(task), input, examples, seed), Story()
    if not model.config.heads:
        raise ToyError("This model has no heads. Train one with --layers 2.")
    if other is not None and input is None:
        raise ToyError("--other is the prompt whose query moves into --input. Add --input.")
    order = asked(task, order).orders[0]
    size = {**setting.size, "order": order}
    found = locate(model, task, order=order, seed=seed)
    heads = found.heads
    shortcut(setting, story)
    transplanting(setting, story, found, order, other)

    check, knocked = search(model, task, heads, **size), knockout(model, task, heads, **size)
    story.add(
        "Are these the right heads?",
        *check.describe(),
        *knocked.describe(),
        search=check,
        ablation=knocked,
    )

    across = {
        kind: portability(model, task, heads, across=kind, **size)
        for kind in ("languages", "formats", "questions")
    }
    blocks: list[Block] = [block for result in across.values() for block in result.describe()]
    unmixed = None
    if setting.task.mixed and (control := setting.control("filter-unmixed", mixed=False)):
        own = replace(setting.task, mixed=False)
        unmixed = portability(
            control, own, locate(control, own, order=order, seed=seed).heads, **size
        )
        blocks += [
            "The control, filter-unmixed, never saw a question in another language than its list:",
            unmixed.table(),
        ]
    story.add("Portability", *blocks, portability=across, unmixed_control=unmixed)

    if asked(task, order).questions[0] in ("which", "first", "last"):
        uses = {
            test.__name__: test(model, task, heads, **size)
            for test in (key_swap, summed, classifier)
        }
        tables = [result.table() for result in uses.values()]
        story.add(
            "What else a query can do", *tables, Figure([r.chart() for r in uses.values()]), **uses
        )
    lazy_or_eager(setting, story, {order: heads}, order, compare=True)
    if statements := shipped("statements"):
        result = false_claims(*statements, **setting.size)
        story.add(
            "False statements, in the shipped model `statements`",
            *result.describe(),
            false_claims=result,
        )
    return story


def shortcut(setting: Setting, story: Story) -> None:
    task, count = setting.task, 6 * min(setting.examples, 1000)
    models = {"this model": setting.model}
    if setting.model.config.n_layers > 1 and (control := setting.control("filter-1layer")):
        models["one layer"] = control
    slices = {
        name: evaluate(model, task, count, setting.seed).slices for name, model in models.items()
    }
    scores = {name: {q: own.get(q) for q in task.questions} for name, own in slices.items()}
    text = "No shipped one-layer control applies here; `toy audit filter` trains one."
    if "one layer" in scores:
        easy = [q for q, share in scores["one layer"].items() if (share or 0) >= 0.99]
        text = f"One layer answers these too, so they prove no filter head: {listing(easy)}."
    unseen = {
        name: evaluate(setting.model, own, count // 6, setting.seed).accuracy
        for name, own in task.held_out().items()
    }
    if unseen:
        shares = [f"{name} {percent(share)}" for name, share in unseen.items()]
        text += f" Combinations held out of training: {listing(shares)}."
    chart = Bars(
        "Accuracy by question",
        task.questions,
        {name: list(own.values()) for name, own in scores.items()},
        percent=True,
    )
    rows = [[name, *map(percent, own.values())] for name, own in scores.items()]
    story.add(
        "The questions",
        Table(["", *task.questions], rows),
        text,
        Figure([chart]),
        questions=scores,
        held_out=unseen,
    )


def transplanting(
    setting: Setting, story: Story, found: Located, order: str, other: str | None
) -> None:
    model, task = setting.model, setting.task
    result = causality(model, task, found.heads, order=order, **setting.size)
    verdict = (
        "Their queries hold the predicate."
        if result.value >= 0.5
        else "No filter heads here: no such set of queries holds the predicate."
    )
    example = Trials.draw(model, asked(task, order), 1, setting.seed)
    source, destination = (task.decode(trace.tokens[0]) for trace in (example.donor, example.base))
    if setting.input is not None and other is None:
        source = another_predicate(task, setting.input) or source
    moved = move_query(
        model, task, found.heads, input=setting.input or destination, other=other or source
    )
    story.add(
        "Filter heads",
        f"{found.describe()[0]} With the question {order} the list, giving them another prompt's "
        f"queries makes the answer follow that prompt's category in {percent(result.value, 0)} of "
        f"pairs. {verdict}",
        result.table(),
        Figure([found.chart(), result.chart()]),
        *moved.describe(),
        heads=found.heads,
        mask=found.mask,
        order=order,
        causality=result.value,
        delta_logit=result.conditions["filter heads"].delta_logit,
        transplant=result,
        example=moved,
    )


def another_predicate(task: Filter, text: str) -> str | None:
    """The same prompt, asking about another of its list's categories."""
    reading = task.read(text)
    names = [word for word in task.vocab if word in task.token_groups()["category_word"]]
    others = [names[kind] for kind in reading.categories if kind != reading.predicate]
    return (
        " ".join(others[0] if word in names else word for word in reading.words) if others else None
    )


def lazy_or_eager(
    setting: Setting, story: Story, located: dict[str, list[str]], order: str, compare: bool
) -> None:
    own = strategy(setting.model, setting.task, located=located, **setting.size)
    blocks: list[Block] = [
        "A lazy model's answer follows a transplanted query. An eager one's follows flags that "
        "the list's items carry. This model is "
        f"{listing([f'{own.verdict(o)} with the question {o}' for o in own.orders])}."
        + " Its checkpoint holds an attention mask, so any eager filtering is induced."
        * own.induced,
        own.table(),
    ]
    charts, theirs = [own.chart()], None
    eager = shipped("filter-eager")
    if compare and eager and setting.model.path != eager[0].path:
        theirs = strategy(*eager, **setting.size)
        blocks += [
            "The shipped filter-eager, which was also trained on the answer so far at each item:",
            theirs.table(),
        ]
        charts.append(theirs.chart("filter-eager"))
    story.add(
        "Lazy or eager",
        *blocks,
        Figure(charts),
        flag_following=own.orders[order].flag_following.value,
        strategy=own,
        eager_control=theirs,
    )
