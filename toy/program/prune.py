"""Closes gates, a few more in each round, and keeps the program that each round leaves."""

import math
from collections.abc import Iterator
from functools import partial

from toy.program.descent import Descent, falling, openness
from toy.program.exact import total_terms
from toy.program.fitting import Fitting
from toy.program.gated import Gated, Gates
from toy.program.judgement import Agreement
from toy.program.means import streams
from toy.program.scales import stand_in

PRICES = (0.002, 0.004, 0.007, 0.012, 0.02, 0.035, 0.07)  # of an open gate, in nats
# A quick search skips these prices while more terms than this are open.
SKIPPED_ABOVE = {0.002: 120, 0.007: 50, 0.02: 50}
CLOSED = 0.06
WIDE = 1500  # while more terms than this are open, fewer examples are taken at once
RANKS = (None, 0, 4, 10)  # of the stand-ins for LayerNorm's scale: None is a constant


def gated_model(fitting: Fitting) -> Gated:
    """With the simplest stand-in for LayerNorm's scale that keeps the model's answers."""
    model, n_ctx = fitting.model, fitting.model.config.n_ctx
    share = min(1, WIDE / total_terms(model.config))
    sample = fitting.sample[: max(48, 2 * round(share * len(fitting.sample) / 2))]
    resid, trials = streams(model, sample), fitting.batch(10 * share)
    for rank in RANKS:
        stand_ins = [
            None
            if rank is None or not block.norm.active
            else stand_in(resid[layer], sample.present, n_ctx, rank, fitting.steps(150))
            for layer, block in enumerate(model.blocks)
        ]
        gated = Gated(model, sample, resid, stand_ins)
        gates = gated.open_gates()
        gated.narrow(gates)
        if not model.config.layer_norm:
            break
        score = Agreement.of(partial(gated.logits, gates), trials)
        # A number for each position is cheap, so swaps alone are reason enough to have it.
        if score.match >= max(0.98, fitting.wanted or 0) and (
            rank is not None or score.mean_swapped > 0.96
        ):
            break
    return gated


def prune(gated: Gated, fitting: Fitting) -> Iterator[Gates]:
    descent = Descent(gated.open_gates())
    gated.narrow(descent.result())
    for price in PRICES:
        if not fitting.thorough and descent.moving.sum() > SKIPPED_ABOVE.get(price, math.inf):
            continue
        for step, rate in enumerate(falling(0.07, fitting.steps(70)), 1):
            trials = fitting.batch(min(1, WIDE / max(int(descent.moving.sum()), 1)))
            loss = fitting.loss(partial(gated.logits, descent.values()), trials)
            descent.step(loss + fitting.thrift * price * openness(descent.flat).sum(), rate)
            if step % 5 == 0 and descent.steps >= 15:
                close(gated, descent)
        close(gated, descent)
        yield descent.result()


def close(gated: Gated, descent: Descent) -> None:
    gates = descent.flat.detach()
    if (closing := (gates.abs() < CLOSED) & (descent.moving > 0)).any():
        gates[closing] = 0
        gated.narrow(descent.result())
        descent.moving = (gates != 0).float()
