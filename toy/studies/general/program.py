"""The algorithm, as a program."""

from collections.abc import Iterator
from contextlib import contextmanager

from toy.analysis.roles import UNUSED
from toy.program.decompile import Decompiler, beyond_limits
from toy.program.listing import glossary
from toy.program.result import Decompiled
from toy.program.search import STAGES
from toy.program.trials import Sampler
from toy.program.variables import LOGITS
from toy.program.words import Words
from toy.progress import Advance
from toy.result import Code
from toy.studies.background import in_background
from toy.studies.general.looks import chooses, counts_tokens
from toy.studies.story import Setting, Story

MOST_LINES = 70
LEGEND = (
    "The program runs at every position (the query). A head scores each position so far (the "
    "keys) by a sum of terms, each between something at the query and something at the key. "
    "attend turns the scores into attention, and mean gives each token's share of it. The answer "
    "is the token with the largest logit."
)
MORE = "`toy analyze MODEL program` searches longer, shows every table, and tests the result."


@contextmanager
def searching(setting: Setting, story: Story, advance: Advance) -> Iterator[None]:
    """Finds the program while the block runs, and adds its section after it."""
    if reason := beyond_limits(setting.model.config, setting.task):
        advance(STAGES)
        yield
        story.add("The program", reason, program=None)
        return
    sampler = Sampler(setting.model, setting.task, setting.slice, setting.seed)
    with in_background(Decompiler(sampler, quick=True).run, advance) as search:
        yield
        found = search.result()
    tell(setting, story, found)


def tell(setting: Setting, story: Story, found: Decompiled) -> None:
    story.program = found
    if found.program is None or (outline := found.outline) is None:
        story.add("The program", str(found.reason), program=found)
        return
    if outline.count("\n") < MOST_LINES:
        story.phrases = dict(found.descriptions)
        legend = f"{LEGEND} {glossary(found.program)} {MORE}"
        story.add("The program", found.summary, Code(outline), legend, program=found)
        return
    # Single cells of many large tables add up to no method, so only rules are told.
    program, words = found.program, Words(found.program, standalone=True)
    rules = {line: words.rules(line) for line in program.lines if line not in program.rough}
    story.phrases = {h: rule for line, rule in rules.items() for h in program.heads_of(line)}
    told = [
        f"- Head {head} {rule}."
        for head, rule in sorted(story.phrases.items())
        if rule and setting.heads.roles[head] != UNUSED and not is_measured(setting, head)
    ]
    if answer := words.rules(LOGITS):
        told.append(f"- The answer {answer}.")
    summary = f"{found.summary} That is too long to show, and much of it is irregular tables."
    summary += " These main terms follow a rule, roughly:" * bool(told)
    story.add("The program", summary, *told, MORE, program=found)


def is_measured(setting: Setting, head: str) -> bool:
    """Then the section on heads tells it better than one term of many does."""
    return counts_tokens(setting, head) or chooses(setting, head) is not None
