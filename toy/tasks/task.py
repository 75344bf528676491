"""What every task provides. Tasks are plain NumPy and know nothing of the model."""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from toy.errors import ToyError, require_range, unknown
from toy.model.config import PAD

if TYPE_CHECKING:
    from toy.tasks.batch import Batch

NO_TARGET = -1
MAX_EXAMPLES = 10_000_000
MAX_SEED = 2**32 - 1
BLOCK = 2048  # examples drawn at once, so that memory does not grow with their number

Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Stream(IntEnum):
    """Independent sources of examples: no seed of one gives the draws of another."""

    TRAINING = 1
    MONITORING = 2  # the learning curve
    EVALUATION = 3
    FITTING = 4  # choosing a circuit, a mean or a projection, which EVALUATION then judges


def generator(stream: Stream, seed: int, index: int = 0) -> Generator:
    require_range("seed", seed, 0, MAX_SEED)
    return np.random.default_rng([stream, seed, index])


@dataclass
class Examples:
    """What a generator returns. Arrays are [example, position]; a slice may be [example]."""

    tokens: Ints
    targets: Ints  # NO_TARGET where nothing is asked
    scored: Flags | None = None  # by default, wherever there is a target
    slices: dict[str, Flags] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tokens, self.targets = np.asarray(self.tokens), np.asarray(self.targets)
        self.scored = None if self.scored is None else np.asarray(self.scored)
        self.slices = {name: np.asarray(member) for name, member in self.slices.items()}

    def __getitem__(self, rows: Any) -> "Examples":
        scored = None if self.scored is None else self.scored[rows]
        slices = {name: member[rows] for name, member in self.slices.items()}
        return Examples(self.tokens[rows], self.targets[rows], scored, slices)

    def differs_from(self, other: "Examples") -> Flags:
        """Per row: whether some scored answer is not the other's."""
        scored = self.targets != NO_TARGET if self.scored is None else self.scored
        return np.asarray(((self.targets != other.targets) & scored).any(1))


@dataclass(frozen=True)
class Task:
    """A task's options are its dataclass fields."""

    name: ClassVar[str]
    # Named sets of training options. "default" is what `toy train` uses.
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    # The accuracy that a run should reach, "overall" or on a slice.
    goals: ClassVar[Mapping[str, float]] = {"overall": 0.99}
    # Slices that are questions of their own, so that a shortcut on one of them matters.
    own_questions: ClassVar[Sequence[str]] = ()

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):  # FirstUnique is "first-unique"
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", cls.__name__).strip("-").lower()

    # What a task defines.

    @property
    def vocab(self) -> Sequence[str]:
        raise ToyError(f"Task {self.name!r} has no vocab. Define it as a list of strings.")

    def generate(self, n: int, rng: Generator) -> Examples:
        raise ToyError(f"Task {self.name!r} has no generate(self, n, rng). Define it.")

    # What a task may change.

    @property
    def n_ctx(self) -> int:
        """The length of an example, with its padding."""
        return self._drawn_length

    def solve(self, words: Sequence[str]) -> list[str | None]:
        """The right answer at each position of one input, in plain Python. None if unscored."""
        return [None] * len(words)

    @property
    def output_vocab(self) -> Sequence[str]:
        return self.vocab

    def generate_training(self, n: int, rng: Generator) -> Examples:
        """Training may dwell on hard cases. Evaluation never does."""
        return self.generate(n, rng)

    def generate_pairs(self, n: int, rng: Generator) -> tuple[Examples, Examples]:
        """Examples, and for each a partner of the same layout with another answer."""
        pool = self.generate(2 * n + 256, rng)
        padding, partner = pool.tokens == self.pad, np.full(len(pool.tokens), -1)
        # Where answers may stand anywhere, few examples share a layout: equal length must do.
        for layouts in (np.hstack([padding, pool.targets == NO_TARGET]), padding):
            find_partners(pool, layouts, partner, rng)
        rows = np.flatnonzero(partner >= 0)[:n]
        if len(rows) < n:
            raise ToyError(
                f"Task {self.name!r} has too few examples of one layout with different answers, "
                "so its pairs would keep the answer. Vary the answer, or define generate_pairs."
            )
        return pool[rows], pool[partner[rows]]

    def held_out(self) -> Mapping[str, "Task"]:
        """Variants of the task that training never sees, by name."""
        return {}

    def token_groups(self) -> Mapping[str, Sequence[str]]:
        """Kinds of token. A head that mostly attends to one kind is named after it."""
        return {}

    def split(self, text: str) -> list[str]:
        """Typed text as tokens. Case, and commas or spaces between tokens, do not matter."""
        return split_words(text, self.vocab, joined=True)

    def missing(self, words: Sequence[str]) -> int:
        """How many tokens the model must generate to finish this input."""
        return 0

    # What every task gets.

    @cached_property
    def _drawn_length(self) -> int:
        from toy.tasks.check import require_arrays

        return require_arrays(self, self.generate(2, generator(Stream.EVALUATION, 0))).shape[1]

    @property
    def is_own(self) -> bool:
        """Whether a user wrote it."""
        return not type(self).__module__.startswith("toy.")

    @property
    def options(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def pad(self) -> int | None:
        return list(self.vocab).index(PAD) if PAD in self.vocab else None

    def encode(self, text: str) -> list[int]:
        if not text.strip():
            raise ToyError(f"The input is empty. Type one such as {self.example()!r}.")
        words = self.split(text)
        require_length(words, self.n_ctx)
        return [list(self.vocab).index(word) for word in words]

    def words(self, tokens: Any) -> list[str]:
        vocab = self.vocab
        return [vocab[token] for token in map(int, tokens) if vocab[token] != PAD]

    def decode(self, tokens: Any) -> str:
        return ("" if all(len(word) == 1 for word in self.vocab) else " ").join(self.words(tokens))

    def example(self) -> str:
        return self.decode(self.generate(1, generator(Stream.EVALUATION, 0)).tokens[0])

    def batch(self, examples: Examples) -> "Batch":
        from toy.tasks.batch import Batch  # torch takes a second to import; `toy list` skips it
        from toy.tasks.check import check_examples

        if self.is_own:  # every draw, since a mistake may show in one example of a million
            check_examples(self, examples)
        return Batch.of(examples, self.pad)

    def sample(self, n: int, seed: int = 0, stream: Stream = Stream.EVALUATION) -> "Batch":
        require_range("examples", n, 1, MAX_EXAMPLES)
        return self.batch(self.generate(n, generator(stream, seed)))

    def pairs(
        self, n: int, seed: int = 0, stream: Stream = Stream.EVALUATION
    ) -> tuple["Batch", "Batch"]:
        """Clean examples and their counterfactuals, aligned position by position."""
        require_range("examples", n, 1, MAX_EXAMPLES)
        clean, other = self.generate_pairs(n, generator(stream, seed))
        return self.batch(clean), self.batch(other)

    def sample_chunks(
        self, n: int, size: int, seed: int = 0, stream: Stream = Stream.EVALUATION
    ) -> Iterator["Batch"]:
        """`n` examples, `size` at a time. They are the same whatever the size."""
        for count, rng in blocks(n, seed, stream):
            yield from self.batch(self.generate(count, rng)).chunks(size)

    def pair_chunks(
        self, n: int, size: int, seed: int = 0, stream: Stream = Stream.EVALUATION
    ) -> Iterator[tuple["Batch", "Batch"]]:
        for count, rng in blocks(n, seed, stream):
            clean, other = map(self.batch, self.generate_pairs(count, rng))
            yield from zip(clean.chunks(size), other.chunks(size), strict=True)


def find_partners(pool: Examples, layouts: Flags, partner: Ints, rng: Generator) -> None:
    """Replaces each -1 in `partner` by a row of the same layout with another answer, if it can."""
    packed = np.ascontiguousarray(np.packbits(layouts, axis=1))
    _, group = np.unique(packed.view(f"V{packed.shape[1]}")[:, 0], return_inverse=True)
    members, sizes = np.argsort(group, kind="stable"), np.bincount(group)
    starts = np.cumsum(sizes) - sizes
    for _ in range(200):
        if not len(waiting := np.flatnonzero(partner < 0)):
            break
        drawn = members[starts[group[waiting]] + rng.integers(sizes[group[waiting]])]
        partner[waiting] = np.where(pool[waiting].differs_from(pool[drawn]), drawn, -1)


def blocks(n: int, seed: int, stream: Stream) -> Iterator[tuple[int, Generator]]:
    require_range("examples", n, 1, MAX_EXAMPLES)
    for index, start in enumerate(range(0, n, BLOCK)):
        yield min(BLOCK, n - start), generator(stream, seed, index)


def numbered(size: int) -> tuple[str, ...]:
    """The vocabulary of a model that came without one: each token is named by its id."""
    return tuple(map(str, range(size)))


def split_words(text: str, vocab: Sequence[str], joined: bool = False) -> list[str]:
    """Words of `vocab`, found in `text`. Single characters need no spaces between them.

    Token ids do, since "10" is not 1 and 0, unless `joined` says that they are digits.
    """
    if ids := not joined and tuple(vocab) == numbered(len(vocab)):
        text = text.strip().strip("[]()")
    spelling = {word.lower(): word for word in vocab} | {word: word for word in vocab}
    spelling.pop(PAD, None)
    spaced = ids or any(len(word) > 1 for word in spelling)
    pattern = r"[^\s,]+|," if spaced else r"\S"
    words = []
    for piece in (p for part in text.split() for p in _pieces(part, pattern, spelling)):
        word = spelling.get(piece, spelling.get(piece.lower()))
        if word is not None:
            words.append(word)
        elif piece != ",":
            raise unknown("token", piece, dict.fromkeys(spelling.values()))
    return words


def _pieces(part: str, pattern: str, spelling: Mapping[str, str]) -> list[str]:
    return [part] if part in spelling else re.findall(pattern, part)


def require_length(words: Sequence[object], limit: int) -> None:
    if not words:
        raise ToyError("The input is empty. Type at least one token.")
    if len(words) > limit:
        raise ToyError(f"The input has {len(words)} tokens, and the limit is {limit}. Shorten it.")
