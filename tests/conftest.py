import json
import os
from dataclasses import dataclass

import pytest
import torch
from hypothesis import settings

from toy.cli.main import main
from toy.model.config import Config
from toy.model.transformer import Transformer

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Models this small gain little from threads, and lose much when the machine is busy.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refused(self, *words):
        assert self.status == 2, self.out + self.err
        assert not self.out
        assert 1 <= len(self.err.splitlines()) <= 2
        assert all(word in self.err for word in words), self.err
        return True


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def random_model():
    """Builds a model with random weights, gains and biases, and a different size on every axis."""

    def build(task=None, seed=0, **shape):
        words = dict(vocab=tuple("abcdefg"), output_vocab=tuple("abcde"), n_ctx=9)
        if task is not None:
            words = dict(
                vocab=tuple(task.vocab), output_vocab=tuple(task.output_vocab), n_ctx=task.n_ctx
            )
        usual = dict(n_layers=2, n_heads=3, d_model=11, d_head=4, gains=True, biases=True)
        model = Transformer(Config(**{**words, **usual, **shape}))
        rng = torch.Generator().manual_seed(seed)
        for weight in model.parameters():
            weight.add_(0.4 * torch.randn(weight.shape, generator=rng))
        return model

    return build
