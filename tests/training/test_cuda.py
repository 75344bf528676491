"""What `--device cuda` promises. Skipped without a GPU."""

import signal

import pytest
import torch

import toy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("task", ["motif", "first-unique", "addition", "filter"])
def test_first_steps_agree_with_the_cpu(task):
    on_cpu, on_gpu = (
        toy.train(task, optimizer="adamw", embed_optimizer="adamw", warmup=0,
                  steps=10, device=device)
        for device in ("cpu", "cuda")
    )  # fmt: skip
    assert on_gpu.metrics["loss"] == pytest.approx(on_cpu.metrics["loss"], rel=1e-2)


@pytest.mark.parametrize("task", ["motif", "first-unique"])
def test_a_default_recipe_meets_its_goal_and_opens_on_the_cpu(cli, task):
    assert cli("train", task, "--device", "cuda", "--out", "run").status == 0
    model, loaded = toy.load("run")
    assert model.W_E.device.type == "cpu"
    assert cli("analyze", "run", "accuracy", "--json").json["accuracy"] >= loaded.goals["overall"]


def test_a_resumed_run_ends_at_the_same_weights(tmp_path):
    def interrupt(step, *_):
        if step == 13:
            signal.raise_signal(signal.SIGINT)

    options = dict(steps=30, device="cuda")
    whole = toy.train("addition", **options)
    with pytest.raises(KeyboardInterrupt) as stopped:
        toy.train("addition", out=tmp_path, progress=interrupt, **options)
    assert stopped.value.run.steps_done == 13
    resumed = toy.train("addition", out=tmp_path, resume=True, **options)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)


def test_a_state_dict_saved_on_the_gpu_opens(tmp_path):
    model, task = toy.load("motif")
    config, state = toy.to_transformer_lens(model)
    state = {name: tensor.cuda() for name, tensor in state.items()}
    torch.save({"config": config, "state_dict": state}, tmp_path / "gpu.pt")
    tokens = task.sample(8).tokens
    torch.testing.assert_close(toy.load(tmp_path / "gpu.pt")[0](tokens), model(tokens))
