"""Lesson 1: attention, the forward pass, and an induction circuit built by hand."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from toy.lessons.exercise import Answer, Exercise, Wrong, numbers, require
from toy.lessons.pictures import Picture, heatmap
from toy.model.config import Config
from toy.model.handmade import SHARP, parts
from toy.model.trace import Edit
from toy.model.transformer import Transformer
from toy.tasks.motif import Motif

# The stream of the hand-built model.
HAND_TASK = Motif(letters=8, length=16, min_period=4, max_period=7, distinct=True)
STREAM, WIDTH = parts(token=8, position=16, previous=8, answer=8)
TOKEN, POSITION, PREVIOUS, ANSWER = STREAM.values()

Head = tuple[Float[Tensor, "width width"], Float[Tensor, "width width"]]  # QK and OV


def attention_map(title: str, pattern: Tensor, words: Sequence[str]) -> Picture:
    return heatmap(title, pattern, words, words, xlabel="key", ylabel="query", signed=False)


def attention_pattern(model: Transformer, task: Motif) -> Exercise:
    tokens, head = task.sample(1).tokens[:, :14], model.config.heads[-1]
    trace = model.run(tokens)
    q, k, mask = trace[f"{head}.q"][0], trace[f"{head}.k"][0], model.mask(tokens)[0, 0]
    scores, pattern = q @ k.T / q.shape[1] ** 0.5, trace[f"{head}.pattern"][0]
    slips = {
        "The scores are not divided by √d_head.": (q @ k.T + mask).softmax(1),
        "Queries can see the future. Mask the keys that come later.": scores.softmax(1),
        "The scores are transposed: rows should be queries.": (scores.T + mask).softmax(1),
        "The mask is transposed: it hides the past.": (scores + mask.T).softmax(1),
        "The softmax runs over queries. Each row should sum to 1.": (scores + mask).softmax(0),
        "Mask before the softmax, or rows do not sum to 1.": scores.softmax(1).tril(),
        "A score of 0 still draws attention. Mask with -inf.": scores.tril().softmax(1),
        "The mask is off by one: a query sees the next key.": (
            scores + torch.full_like(scores, -torch.inf).triu(2)
        ).softmax(1),
    }
    return Exercise(
        lambda f: numbers(f(q, k), pattern),
        pattern,
        lambda got: attention_map(f"Attention of head {head}", got, task.words(tokens[0])),
        slips,
    )


def head_output(model: Transformer, task: Motif) -> Exercise:
    tokens, block = task.sample(1).tokens[:, :14], model.blocks[0]
    trace = model.run(tokens)
    x, output = block.norm(trace["embed"][0]), trace["0.0"][0]
    W_Q, W_K, W_V, W_O = (W[0] for W in (block.W_Q, block.W_K, block.W_V, block.W_O))
    q, k, v, pattern = (trace[f"0.0.{kind}"][0] for kind in ("q", "k", "v", "pattern"))
    swapped = block.attend(k, q, model.mask(tokens)[0, 0])
    slips = {
        "The pattern is transposed: row i says what position i reads.": pattern.T @ v @ W_O,
        "Queries and keys are swapped.": swapped @ v @ W_O,
        "Nothing moves between positions. Mix the values by the pattern.": v @ W_O,
    }
    words, dimensions = task.words(tokens[0]), range(model.config.d_model)
    return Exercise(
        lambda f: numbers(f(x, W_Q, W_K, W_V, W_O), output),
        output,
        lambda got: heatmap("What head 0.0 writes", got, words, dimensions, xlabel="dimension"),
        slips,
    )


def forward(model: Transformer, task: Motif) -> Exercise:
    tokens = task.sample(1).tokens[0, :20]

    def without_norm(in_layers: bool, at_end: bool) -> Tensor:
        changed = copy.deepcopy(model)
        changed.norm.active = not at_end
        for block in changed.blocks:
            block.norm.active = not in_layers
        return changed(tokens)[0]

    def carrying(kept: Callable[[Tensor], Tensor]) -> Tensor:
        """The logits if each layer adds its heads to `kept(stream)`."""

        def after(layer: int) -> Edit:
            site = f"{layer}.resid"
            return Edit(f"{layer + 1}.resid", lambda x, live: x - live[site] + kept(live[site]))

        return model.run(tokens, *map(after, range(len(model.blocks)))).logits[0]

    logits = model(tokens)[0]
    no_positions = Edit("embed", lambda x, _: x - model.W_pos[: len(tokens)])
    slips = {
        "You forgot the LayerNorm before the heads.": without_norm(True, False),
        "You forgot the LayerNorm before the unembedding.": without_norm(False, True),
        "You forgot LayerNorm, before the heads and at the end.": without_norm(True, True),
        "You forgot the position embedding.": model.run(tokens, no_positions).logits[0],
        "The heads replace the stream. They should add to it.": carrying(torch.zeros_like),
        "LayerNorm overwrites the stream. Only the heads' input is normed.": carrying(model.norm),
        "These are probabilities. Return the logits.": logits.softmax(1),
    }
    words, style = task.words(tokens), dict(xlabel="input", ylabel="prediction", signed=False)
    return Exercise(
        lambda f: numbers(f(model, tokens), logits),
        logits,
        lambda got: heatmap(
            "Next-letter probability", got.softmax(1).T, task.vocab, words, **style
        ),
        slips,
    )


def assemble(*heads: Head) -> Transformer:
    """A model without LayerNorm that has one head in each layer, given as (QK, OV)."""
    vocab, n_ctx = tuple(HAND_TASK.vocab), HAND_TASK.n_ctx
    model = Transformer(Config(vocab, vocab, n_ctx, len(heads), 1, WIDTH, WIDTH, layer_norm=False))
    model.W_E[:, TOKEN] = model.W_U[ANSWER] = torch.eye(len(vocab))
    model.W_pos[:, POSITION] = torch.eye(n_ctx)
    for block, head in zip(model.blocks, heads, strict=True):
        require(isinstance(head, tuple | list) and len(head) == 2, "Return two matrices: QK, OV.")
        block.W_Q[0], block.W_V[0] = (numbers(matrix, (WIDTH, WIDTH)) for matrix in head)
        block.W_K[0], block.W_O[0] = WIDTH**0.5 * torch.eye(WIDTH), torch.eye(WIDTH)
    return model


def ideal_first_head() -> Head:
    QK, OV = torch.zeros(2, WIDTH, WIDTH)
    QK[POSITION, POSITION] = SHARP * torch.ones(HAND_TASK.n_ctx - 1).diag(-1)
    OV[TOKEN, PREVIOUS] = torch.eye(HAND_TASK.letters)
    return QK, OV


def previous_token_head(model: Transformer, task: Motif) -> Exercise:
    tokens, ideal = HAND_TASK.sample(32).tokens, ideal_first_head()
    goal = assemble(ideal).run(tokens)

    def ask(f: Answer) -> tuple[Tensor, Tensor, Tensor]:
        trace = assemble(head := f()).run(tokens)
        flipped = assemble(tuple(torch.as_tensor(W).T for W in head)).run(tokens)  # type: ignore[arg-type]
        return trace["0.0.pattern"], trace["0.0"], flipped["0.0.pattern"]

    def judge(got: tuple[Tensor, Tensor, Tensor]) -> None:
        pattern, written, flipped = got

        def looks(attention: Tensor, back: int) -> bool:
            return bool(attention.diagonal(-back, 1, 2).min() > 0.9)

        if not looks(pattern, 1):
            require(not looks(flipped, 1), "QK is transposed: its rows belong to the query.")
            require(not looks(pattern, 0), "Off by one: each position attends to itself.")
            require(not looks(pattern, 2), "Off by one: each position looks two back.")
            leans = (pattern[:, 2:].argmax(2) == torch.arange(1, tokens.shape[1] - 1)).all()
            require(not leans, "The right key wins, but softly. Make the scores larger.")
            raise Wrong("Position i should put over 90% of its attention on position i − 1.")
        require(written.any(), "The head writes nothing. Is OV transposed? Its rows are read.")
        close = (written - goal["0.0"])[:, 1:].abs().max() < 0.11
        require(close, "The head should write the letter, one-hot, to PREVIOUS and nowhere else.")

    words = HAND_TASK.words(tokens[0])
    return Exercise(
        ask,
        (goal["0.0.pattern"],),
        lambda got: attention_map("The first head's attention", got[0][0], words),
        judge=judge,
    )


def induction_head(model: Transformer, task: Motif) -> Exercise:
    batch, first = HAND_TASK.sample(64), ideal_first_head()
    tokens = batch.tokens
    # Position 0 has no predecessor, so it passes for its own. Its letter is left out.
    batch = replace(batch, scored=batch.scored & (tokens != tokens[:, :1]))
    same = (tokens[:, :, None] == tokens[:, None]).tril()
    follows = torch.cat([same[..., :1], same[..., :-1]], 2).tril()

    def ask(f: Answer) -> tuple[Tensor, Tensor]:
        trace = assemble(first, f()).run(tokens)
        return trace["1.0.pattern"], trace.logits

    def judge(got: tuple[Tensor, Tensor]) -> None:
        pattern, logits = got[0], got[1][batch.scored]
        if (logits.argmax(1) == batch.answers).all():
            return

        def share(keys: Tensor) -> float:
            return float((pattern * keys).sum(2)[batch.scored].mean())

        before = torch.cat([tokens[:, :1], tokens[:, :-1]], 1)
        backwards = (before[:, :, None] == tokens[:, None]).tril()
        require(share(same) < 0.5, "Off by one: it finds the same letter, not the one after it.")
        require(share(backwards) < 0.5, "QK is transposed: its rows belong to the query.")
        require(share(follows) > 0.5, "A letter should attend to keys whose PREVIOUS is itself.")
        require(logits.any(), "Nothing reaches ANSWER. Is OV transposed? Its rows are read.")
        raise Wrong("It looks in the right place. Now copy that position's TOKEN to ANSWER.")

    goal = (follows + 1e-6 * ~follows.any(2, keepdim=True)).tril()
    words = HAND_TASK.words(tokens[0])
    return Exercise(
        ask,
        (goal / goal.sum(2, keepdim=True),),
        lambda got: attention_map("The second head's attention", got[0][0], words),
        judge=judge,
    )


EXERCISES = (attention_pattern, head_output, forward, previous_token_head, induction_head)
