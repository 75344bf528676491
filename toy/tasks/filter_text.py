"""Reading a typed filter prompt, and answering it in plain Python."""

import re
from dataclasses import dataclass

from toy.errors import ToyError, require_range, unknown
from toy.tasks.lexicon import CATEGORY_WORDS, ITEM_WORDS, LABELS, QUESTION_WORDS, QUESTIONS, plain

FORMATS = ("plain", "commas", "bullets", "lettered")
EXAMPLE = "apple truck dog ? which fruit"
# Words that make a question natural and carry nothing: "which one is a fruit?"
FILLER = {"one", "is", "are", "a", "an", "the", "there", "of", "and"}
FILLER |= {"es", "un", "una", "el", "la", "y"}


@dataclass(frozen=True)
class Reading:
    words: list[str]  # the prompt as the model sees it
    question: str
    predicate: int
    items: list[str]
    categories: list[int]
    labels: list[str]

    @property
    def answer(self) -> str | None:
        """None where the question has no answer, such as "which" with two fruits."""
        matches = [i for i, category in enumerate(self.categories) if category == self.predicate]
        if self.question == "count":
            return str(len(matches))
        if self.question == "any":
            return "yes" if matches else "no"
        if not matches or (self.question in ("which", "label") and len(matches) > 1):
            return None
        chosen = matches[-1] if self.question == "last" else matches[0]
        return (self.labels if self.question == "label" else self.items)[chosen]


def read_prompt(text: str, n_categories: int, max_items: int) -> Reading:
    category_of = {str(w): c for c in range(n_categories) for w in ITEM_WORDS[:, c].ravel()}
    predicate_of = {str(w): c for c in range(n_categories) for w in CATEGORY_WORDS[:, c]}
    question_of = {w: q for words in QUESTION_WORDS for w, q in zip(words, QUESTIONS, strict=True)}
    spelling = {
        plain(w): w for w in (*question_of, *predicate_of, *category_of, *LABELS[:max_items])
    }
    spelling |= {f"{plain(w)}s": w for w in predicate_of} | {"cuantas": "cuántos"}

    text = re.sub(r"\(?\b(\w)\)", r"(\1)", re.sub(r"how\s+many", "count", plain(text)))
    pieces = re.findall(r"\(\w\)|\w+|\S", text)
    for piece in pieces:
        if piece not in spelling and piece not in FILLER and piece not in "?¿:,.-*•":
            raise unknown("token", piece, dict.fromkeys(spelling.values()))
    words = [spelling[piece] for piece in pieces if piece in spelling]
    questions, predicates, items, labels = (
        [word for word in words if word in group]
        for group in (question_of, predicate_of, category_of, LABELS)
    )
    if len(questions) > 1:  # "which is the first fruit?" asks for the first
        questions = [word for word in questions if question_of[word] != "which"]
    if len(questions) != 1 or len(predicates) != 1:
        raise ToyError(
            f"A prompt needs one question word ({', '.join(QUESTIONS)}) and one category, "
            f"as in {EXAMPLE!r}."
        )
    require_range("The number of items in the list", len(items), 1, max_items)
    if (labels or question_of[questions[0]] == "label") and len(labels) != len(items):
        raise ToyError("Give every item one label, as in 'dog (b) pear (c) bus (a) ? label fruit'.")

    if labels:
        listing = [word for pair in zip(items, labels, strict=True) for word in pair]
    elif set("-*•") & set(pieces):
        listing = [word for item in items for word in ("-", item)]
    elif "," in pieces:
        listing = [word for item in items for word in (",", item)][1:]
    else:
        listing = items
    asked = ["?", questions[0], predicates[0]]
    before = words.index(predicates[0]) < words.index(items[0])
    return Reading(
        [*asked, *listing, ":"] if before else [*listing, *asked, ":"],
        question_of[questions[0]],
        predicate_of[predicates[0]],
        items,
        [category_of[item] for item in items],
        labels,
    )
