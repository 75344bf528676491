"""Where tokens lie on circles: does the model use them, and which head works with which?"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from toy.analysis.geometry import Geometry, fourier_power
from toy.analysis.own_answers import OwnAnswers
from toy.model.state import copied

STRONG = 0.25  # the least share of variance
ROWS = 1000

Vectors = Float[Tensor, "token dim"]


@dataclass(frozen=True)
class CircleUse:
    """The answers that stay when the tokens' vectors are changed."""

    with_only_these: float
    without_these: float


def waves_of(vectors: Vectors, frequencies: list[int]) -> Vectors:
    """The part of the vectors that goes round so many times."""
    spectrum = torch.fft.rfft(vectors, dim=0)
    is_kept = torch.isin(torch.arange(len(spectrum)), torch.tensor(frequencies))
    waves: Vectors = torch.fft.irfft(spectrum * is_kept[:, None], len(vectors), dim=0)
    return waves


def circle_use(answers: OwnAnswers, name: str, circle: Geometry) -> CircleUse:
    """`name` is "embedding" or "unembedding"."""
    config, every = answers.model.config, range(1, len(circle.fourier_power) + 1)
    vocab = config.vocab if name == "embedding" else config.output_vocab
    ids = [vocab.index(word) for word in circle.tokens]

    def kept(frequencies: list[int]) -> float:
        model = copied(answers.model)
        vectors = model.W_E if name == "embedding" else model.W_U.T
        vectors[ids] = waves_of(vectors[ids], [0, *frequencies])
        return answers.kept_by(model)

    others = [frequency for frequency in every if frequency not in circle.frequencies]
    return CircleUse(kept(circle.frequencies), kept(others))


def head_wave(answers: OwnAnswers, head: str, tokens: list[str]) -> int | None:
    """A frequency that is strong three times over: in the scores that the head gives the tokens
    where it answers, in their values, and in its output as a function of the answer."""
    config, batch = answers.model.config, answers.batch
    values = answers.everywhere(f"{head}.v")[batch.present]
    by_token = means(values, batch.tokens[batch.present], config.ids(tokens))
    said = [config.output_vocab.index(word) for word in tokens]
    by_answer = means(answers.at_scored(f"{head}.out"), answers.answers, said)
    in_scores = waves_in_scores(answers, head, config.ids(tokens))
    power = torch.stack([in_scores, fourier_power(by_token), fourier_power(by_answer)]).amin(0)
    return int(power.argmax()) + 1 if power.max() >= STRONG else None


def waves_in_scores(answers: OwnAnswers, head: str, ids: list[int]) -> Float[Tensor, " frequency"]:
    """The share of the scores' variance that each wave explains, among the keys that it uses."""
    rows, queries = answers.batch.scored.nonzero()[:ROWS].unbind(1)
    pattern, scores = (answers.at_scored(f"{head}.{x}")[:ROWS] for x in ("pattern", "scores"))
    is_token = (answers.batch.tokens[rows][..., None] == torch.tensor(ids)).to(scores)
    usual = means(pattern, queries, queries.tolist())
    weights = (usual * is_token.sum(-1))[..., None]

    def centred(x: Float[Tensor, "row key dim"]) -> Float[Tensor, "pair dim"]:
        mean = (weights * x).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-9)
        return (weights.sqrt() * (x - mean)).flatten(0, 1)

    inputs, target = centred(is_token), centred(scores[..., None])
    by_token = torch.linalg.pinv(inputs.T @ inputs, rtol=1e-4) @ inputs.T @ target
    explained = (inputs @ by_token).square().sum() / target.square().sum().clamp(min=1e-30)
    return fourier_power(by_token) * explained


def means(values: Float[Tensor, "row dim"], ids: Int[Tensor, " row"], wanted: list[int]) -> Vectors:
    members = (ids == torch.tensor(wanted)[:, None]).to(values)
    return members @ values / members.sum(1, keepdim=True).clamp(min=1)
