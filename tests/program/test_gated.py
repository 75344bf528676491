"""The gated model, which works with vectors, against the model and against its own tables."""

import pytest
import torch

import toy
from toy.program.gated import Gated
from toy.program.judgement import logits_of
from toy.program.means import streams
from toy.program.scales import stand_in
from toy.program.tabulate import tabulate
from toy.program.trials import Sampler
from toy.tasks.examples import Split


def gated_and_trials(model, task, rank=None):
    trials = Sampler(model, task, None, 0).trials(24, 12, Split.FITTING)
    sample, resid = trials.clean, streams(model, trials.clean)
    stand_ins = [
        None if rank is None else stand_in(resid[i], sample.present, task.n_ctx, rank, 60)
        for i in range(model.config.n_layers)
    ]
    return Gated(model, sample, resid, stand_ins), trials


@pytest.mark.parametrize("positions", ["standard", "shortformer"])
@pytest.mark.parametrize("layers", [0, 1, 3])
def test_with_every_gate_open_it_is_the_model_even_under_swaps(random_model, layers, positions):
    task = toy.get_task("statements")  # it has padding
    model = random_model(task, n_layers=layers, n_heads=2, layer_norm=False, positions=positions)
    gated, trials = gated_and_trials(model, task)
    gates = gated.open_gates()
    gated.narrow(gates)
    difference = gated.logits(gates, trials).log_softmax(-1) - trials.log_probs
    assert difference[trials.scored].abs().max() < 1e-3 * trials.log_probs.abs().max()


@pytest.mark.parametrize("positions", ["standard", "shortformer"])
@pytest.mark.parametrize("rank", [None, 0, 3])
def test_its_tables_compute_what_it_does(random_model, rank, positions):
    task = toy.get_task("addition", digits=2)
    model = random_model(task, n_heads=2, positions=positions)
    gated, trials = gated_and_trials(model, task, rank)
    rng = torch.Generator().manual_seed(0)
    gates = [(2 * torch.rand(g.shape, generator=rng) - 0.8).relu() for g in gated.open_gates()]
    program = tabulate(gated, gates)
    assert torch.allclose(logits_of(program)(trials), gated.logits(gates, trials), atol=1e-3)
