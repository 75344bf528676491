"""What the stories of all tasks share."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from toy.analysis.accuracy import Accuracy, accuracy
from toy.analysis.attention_stats import AttentionStats, attention_stats
from toy.analysis.circuit_result import Circuit
from toy.analysis.geometry import Geometry, token_geometry
from toy.analysis.heads import Heads, copying_scores, score_heads
from toy.analysis.importance import Importance, importance
from toy.analysis.own_answers import OwnAnswers
from toy.analysis.pointers import pointers
from toy.analysis.roles import UNUSED, Roles, beats_majority, find_roles
from toy.analysis.rules.find import Rule
from toy.analysis.sizing import affordable
from toy.analysis.sources import Source, choose_source
from toy.analysis.waves import head_wave
from toy.files import shipped_models
from toy.model.transformer import Transformer
from toy.program.result import Decompiled
from toy.result import Block, Heading, Result, Table, plain
from toy.tasks.identity import fingerprint
from toy.training.load import load

OWN_TOKENS, FEWEST_OWN = 13_000, 256  # and examples
LONG = 64  # tokens: beyond this, attention takes most of the memory


@dataclass(repr=False)
class Story(Result):
    """Headed sections for a reader, and the same numbers by name for a program."""

    blocks: list[Block] = field(default_factory=list)
    numbers: dict[str, Any] = field(default_factory=dict)
    # What later sections, and the page, build on.
    rule: Rule | None = None
    program: Decompiled | None = None
    phrases: dict[str, str] = field(default_factory=dict)  # the program's, for each head
    circuit: Circuit | None = None
    descriptions: dict[str, str] = field(default_factory=dict)  # head: "looks at …"

    def add(self, heading: str, *blocks: Block, **numbers: Any) -> None:
        self.blocks += [Heading(heading), *blocks]
        self.numbers |= numbers

    def say(self, text: str, **numbers: Any) -> None:
        """One more point under the last heading."""
        self.blocks.append(f"- {text}")
        self.numbers |= numbers

    def extend(self, other: Story) -> None:
        self.blocks += other.blocks
        self.numbers |= other.numbers

    def describe(self) -> list[Block]:
        return self.blocks

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = plain(self.numbers)
        return data


@dataclass(frozen=True)
class Setting:
    model: Transformer
    task: Any  # each story knows its own task's class
    input: str | None
    examples: int
    seed: int
    slice: str | None = None

    @property
    def size(self) -> dict[str, Any]:
        """The keyword arguments that every analysis takes."""
        return {"examples": self.examples, "seed": self.seed}

    @property
    def source(self) -> Source:
        return self.source_of(self.examples)

    def source_of(self, examples: int) -> Source:
        return choose_source(self.model, self.task, examples, self.seed, slice=self.slice)

    @cached_property
    def heads(self) -> Heads:
        return score_heads(self.source, self.roles, copying_scores(self.model))

    @cached_property
    def roles(self) -> Roles | None:
        return find_roles(self.model, self.task)

    @cached_property
    def importance(self) -> Importance:
        roles = {head: role for head, role in self.heads.roles.items() if role}
        examples = affordable(2 * self.examples, self.model, self.task, runs=2 * len(roles))
        return importance(self.source_of(examples), roles)

    @cached_property
    def own_answers(self) -> tuple[OwnAnswers, OwnAnswers]:
        """Some on which to fit a guess, and others on which to judge it."""
        wanted = min(4 * self.examples, OWN_TOKENS // self.task.n_ctx)
        plenty = affordable(wanted, self.model, self.task, runs=256)
        usual = FEWEST_OWN if self.task.n_ctx <= LONG else FEWEST_OWN // 2
        fewest = affordable(usual, self.model, self.task, runs=64)
        source = self.source_of(max(plenty, fewest))
        return OwnAnswers(source.fitting(source.examples)), OwnAnswers(source)

    @cached_property
    def few(self) -> Source:
        """Enough to show where the heads look."""
        return self.source_of(affordable(256, self.model, self.task, runs=64))

    @cached_property
    def answering(self) -> list[AttentionStats]:
        """For each layer, its attention to the pointers, from where an answer is due."""
        return attention_stats(self.few, only_scored=True, places_of=pointers)

    @cached_property
    def geometry(self) -> dict[str, Geometry]:
        return token_geometry(self.model, self.task.sample(1024))

    @cached_property
    def waves(self) -> dict[str, int]:
        """The frequency of each head that has one, if inputs and answers lie on like circles."""
        circles = [found.tokens for found in self.geometry.values() if found.kind == "circle"]
        if len(circles) < 2 or circles[0] != circles[1]:
            return {}
        used = [head for head, role in self.heads.roles.items() if role != UNUSED]
        found = {head: head_wave(self.own_answers[1], head, circles[0]) for head in used}
        return {head: frequency for head, frequency in found.items() if frequency}

    @cached_property
    def accuracy(self) -> Accuracy:
        """The story's one measurement of accuracy. Whatever is set beside it uses `accuracy_of`."""
        return self.accuracy_of(self.model)

    def accuracy_of(self, model: Transformer, by: str | None = None) -> Accuracy:
        return accuracy(
            model, self.task, slice=self.slice, by=by, examples=4 * self.examples, seed=self.seed
        )

    @cached_property
    def has_learned(self) -> bool:
        return self.roles.has_learned if self.roles else beats_majority(self.model, self.task)

    def layer(self, layer: int) -> list[str]:
        return self.model.config.heads_of(layer)

    def control(self, name: str, **options: Any) -> Transformer | None:
        """A shipped model, if it was trained on this very task, apart from `options`."""
        if not (found := shipped(name)):
            return None
        model, task = found
        return model if fingerprint(task) == fingerprint(replace(self.task, **options)) else None


def shipped(name: str) -> tuple[Transformer, Any] | None:
    """By its path, since a folder of the user's may have the same name."""
    return load(shipped_models()[name]) if name in shipped_models() else None


def first_rows(blocks: list[Block], rows: int) -> list[Block]:
    """A result's description with its tables cut short."""
    return [replace(b, rows=b.rows[:rows]) if isinstance(b, Table) else b for b in blocks]
