"""Do the tokens' vectors lie on a circle, along a line in their order, or in clusters?"""

from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from toy.analysis.pointers import value_of
from toy.analysis.statistics import spearman
from toy.model.config import PAD
from toy.model.linear import fold
from toy.model.transformer import Transformer
from toy.result import HIDDEN
from toy.tasks.batch import Batch

FEWEST_TOKENS, MOST_TOKENS = 6, 512
SHUFFLES = 200  # a wave counts if it is stronger than in every one of these other orders
ABOVE_EVEN = 1.3  # and than this many times the mean of all waves
ROUND = 0.5  # the least ratio of a circle's two axes
CLOSED = 0.45  # how alike tokens are across the two ends, beside those as far apart elsewhere
LEAST_SHARE = 0.25  # of the variance, in all the circles together
IN_ORDER = 0.94  # rank correlation
SILHOUETTE = 0.25
MOST_CLUSTERS = 12

type Vectors = Float[Tensor, "token d_model"]


@dataclass
class Geometry:
    tokens: list[str]
    variance: list[float]  # the share of each principal direction
    fourier_power: list[float]  # the share of each frequency, from 1
    points: Float[Tensor, "token 2"] = field(metadata=HIDDEN)  # in the plane that shows it best
    kind: str | None = None  # "circle", "order" or "clusters"
    share: float = 0.0  # of the variance that lies in that structure
    frequencies: list[int] = field(default_factory=list)  # of the circles, the strongest first
    clusters: list[list[str]] = field(default_factory=list)


def token_geometry(model: Transformer, batch: Batch) -> dict[str, Geometry]:
    """Of the tokens that vary in `batch`, and of its answers, as LayerNorm lets them be seen."""
    config = model.config
    varies = (batch.tokens != batch.tokens[:1]).any(0)
    tables = {
        "embedding": (config.vocab, batch.tokens[:, varies], model.W_E),
        "unembedding": (config.output_vocab, batch.answers, fold(model.norm, model.W_U).T),
    }
    found = {}
    for name, (vocab, used, vectors) in tables.items():
        ids = in_natural_order(vocab, used.unique().tolist())
        if FEWEST_TOKENS <= len(ids) <= MOST_TOKENS:
            rows = vectors[ids].double()
            rows = rows - rows.mean(1, keepdim=True) if config.layer_norm else rows
            found[name] = geometry([vocab[index] for index in ids], rows - rows.mean(0))
    return found


def in_natural_order(vocab: tuple[str, ...], ids: list[int]) -> list[int]:
    """Numbers by their value, if most tokens are numbers. Otherwise as the vocabulary has them."""
    numbers = [index for index in ids if value_of(vocab[index]) is not None]
    if len(numbers) > 0.7 * len(ids):
        return sorted(numbers, key=lambda index: float(vocab[index]))
    return [index for index in ids if vocab[index] != PAD]


def geometry(tokens: list[str], centred: Vectors) -> Geometry:
    U, S, _ = torch.linalg.svd(centred, full_matrices=False)
    variance, power = S.square() / S.square().sum().clamp(min=1e-30), fourier_power(centred)
    found = Geometry(tokens, variance.tolist(), power.tolist(), F.pad(U * S, (0, 1))[:, :2])
    if S[0] < 1e-9:
        return found
    if abs(spearman(U[:, 0], torch.arange(len(tokens)))) >= IN_ORDER:
        found.kind, found.share = "order", float(variance[0])
    elif frequencies := circles(centred, power):
        found.kind, found.frequencies = "circle", frequencies
        found.share = sum(float(power[frequency - 1]) for frequency in frequencies)
        found.points = centred @ torch.linalg.qr(wave_plane(centred, frequencies[0]).T).Q
    elif (labels := clusters(centred)) is not None:
        members = [(labels == label).nonzero()[:, 0] for label in labels.unique()]
        between = sum(len(rows) * centred[rows].mean(0).square().sum() for rows in members)
        found.kind, found.share = "clusters", float(between / centred.square().sum())
        found.clusters = [[tokens[row] for row in rows.tolist()] for rows in members]
    return found


def fourier_power(
    centred: Float[Tensor, "*order token d_model"],
) -> Float[Tensor, "*order frequency"]:
    """Frequency f goes round the tokens f times. With n tokens, f and n − f are the same wave."""
    count = centred.shape[-2]
    power = torch.fft.rfft(centred, dim=-2).abs().square().sum(-1)[..., 1:]
    power[..., : (count - 1) // 2] *= 2
    return power / power.sum(-1, keepdim=True).clamp(min=1e-30)


def wave_plane(centred: Vectors, frequency: int) -> Float[Tensor, "2 d_model"]:
    angles = 2 * torch.pi * frequency * torch.arange(len(centred)) / len(centred)
    return torch.stack([angles.cos(), angles.sin()]).to(centred) @ centred


def circles(centred: Vectors, power: Float[Tensor, " frequency"]) -> list[int]:
    """The frequencies whose waves are round and stronger than chance, if the ends meet."""
    if centred.shape[1] < 2 or closure(centred) < CLOSED:
        return []
    rng = torch.Generator().manual_seed(0)
    orders = torch.rand(SHUFFLES, len(centred), generator=rng).argsort(1)
    by_chance = max(float(fourier_power(centred[part]).max()) for part in orders.split(20))
    even = ABOVE_EVEN / len(power)  # one-hot vectors have the same power in every order
    found = []
    for index in power.argsort(descending=True).tolist():
        major, minor = torch.linalg.svdvals(wave_plane(centred, index + 1))
        if power[index] > max(by_chance * (1 - 1e-6), even) and minor >= ROUND * major:
            found.append(index + 1)
    return found if sum(power[frequency - 1] for frequency in found) >= LEAST_SHARE else []


def closure(centred: Vectors) -> float:
    """1 if the first token follows the last as each follows the one before, and 0 on a line."""
    products, count = centred @ centred.T, len(centred)
    distances = range(1, max(3, count // 4))
    inside = torch.stack([products.diagonal(distance).mean() for distance in distances])
    across = torch.stack([products.diagonal(count - distance).mean() for distance in distances])
    return float(across @ inside / (inside @ inside))


def clusters(centred: Vectors) -> Int[Tensor, " token"] | None:
    """By average linkage on the angles between tokens, cut where the silhouette is best."""
    unit = F.normalize(centred, dim=1)
    distances, labels = (1 - unit @ unit.T).clamp(min=0), torch.arange(len(centred))
    between, sizes = distances.clone().fill_diagonal_(torch.inf), torch.ones(len(centred))
    best, best_score = None, SILHOUETTE
    for count in range(len(centred) - 1, 1, -1):
        a, b = divmod(int(between.argmin()), len(centred))
        merged = (sizes[a] * between[a] + sizes[b] * between[b]) / (sizes[a] + sizes[b])
        between[a], between[:, a], sizes[a] = merged, merged, sizes[a] + sizes[b]
        between[b], between[:, b] = torch.inf, torch.inf
        labels = torch.where(labels == b, a, labels)
        is_few = count <= min(MOST_CLUSTERS, len(centred) // 3)
        if is_few and (score := silhouette(distances, labels)) > best_score:
            best, best_score = labels, score
    return best


def silhouette(distances: Float[Tensor, "token token"], labels: Int[Tensor, " token"]) -> float:
    """From -1 to 1: how much nearer a token is to its own cluster than to the next."""
    members = F.one_hot(labels.unique(return_inverse=True)[1]).to(distances)
    sums, sizes = distances @ members, members.sum(0)
    mates = members @ sizes - 1
    inside = (sums * members).sum(1) / mates.clamp(min=1)
    nearest = (sums / sizes).masked_fill(members.bool(), torch.inf).amin(1)
    scores = (nearest - inside) / torch.maximum(nearest, inside).clamp(min=1e-30)
    return float((scores * (mates > 0)).mean())
