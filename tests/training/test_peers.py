"""Our logits against TransformerLens's own, in the environments of benchmarks/peers.sh."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import toy
from toy.files import shipped_models

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Assumed")]
PEERS = Path(__file__).parents[2] / ".peers"


def run_peer(peer, action, folder):
    if not (PEERS / peer / "built-by").exists():
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"{peer} is not built: run benchmarks/peers.sh")
    script = Path(__file__).with_name("peer_logits.py")
    command = [PEERS / peer / "bin/python", script, action, folder]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def error(ours, theirs):
    assert ours.shape == theirs.shape
    return float((ours - theirs).abs().max() / theirs.abs().max())


@pytest.mark.parametrize("peer", ["tl2", "tl4"])
def test_checkpoints_and_exports_give_the_same_logits_there(peer, tmp_path, random_model):
    randoms = {
        "random": random_model(),
        "random-no-norm": random_model(layer_norm=False),
        "random-deep": random_model(n_layers=3, seed=1),
    }
    expected = {}
    for name in [*shipped_models(), *randoms]:
        model, task = (randoms[name], None) if name in randoms else toy.load(name)
        if model.config.attention_mask:
            continue
        (case := tmp_path / name).mkdir()
        if task is None:
            toy.save(model, case / "model.safetensors")
            tokens = torch.randint(7, (16, 9), generator=torch.Generator().manual_seed(0))
        else:
            shutil.copy(model.path, case / "model.safetensors")
            tokens = task.sample(16).tokens
        toy.export(model, case / "exported.pt")
        torch.save(tokens, case / "tokens.pt")
        expected[name] = model(tokens)
    assert {"motif", "first-unique", "addition", "filter"} <= expected.keys()

    run_peer(peer, peer, tmp_path)
    for name, ours in expected.items():
        from_export, from_checkpoint = torch.load(tmp_path / name / "logits.pt")
        assert error(ours, from_export) < 1e-4, name
        assert error(ours, from_checkpoint) < 1e-4, name


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state-dicts")
    run_peer("tl2", "write", folder)
    return folder


@pytest.mark.parametrize("suffix", ["pt", "safetensors"])
@pytest.mark.parametrize(
    ("name", "assume"),
    [
        ("usual", {}),
        ("outputs", {}),
        ("double", {}),
        ("no-norm", {}),
        ("weightless-norm", {"normalization_type": "LNPre"}),
        ("folded", {"normalization_type": "lnpre"}),
        ("unscaled", {"use_attn_scale": False}),
        ("rescaled", {"attn_scale": 0.7, "scale_attn_by_inverse_layer_idx": True, "eps": 0.05}),
    ],
)
def test_their_state_dicts_give_the_same_logits_here(theirs, name, assume, suffix):
    tokens, logits = torch.load(theirs / f"{name}.logits")
    model, task = toy.load(theirs / f"{name}.{suffix}", assume=assume)
    assert task is None
    assert error(model(tokens), logits) < 1e-4


@pytest.mark.parametrize(
    ("name", "word"),
    [
        ("folded", "--assume normalization_type=LNPre"),
        ("mlp", "MLPs"),
        ("rotary", "rotary"),
        ("rms", "RMSNorm"),
        ("grouped", "grouped-query"),
        ("local", "local attention"),
    ],
)
def test_what_we_do_not_model_is_refused_by_name(theirs, cli, name, word):
    assert cli("analyze", theirs / f"{name}.pt", "heads").refused(word)
