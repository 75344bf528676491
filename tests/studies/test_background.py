import threading
import time
from concurrent.futures import CancelledError

import pytest
import torch

import toy
from toy.studies.background import in_background
from toy.tasks.task import Task


def test_work_runs_beside_the_block_and_the_threads_are_put_back():
    threads, steps, go = torch.get_num_threads(), [], threading.Event()

    def work(advance):
        advance(2)
        return go.wait(10)

    with in_background(work, steps.append) as future:
        go.set()
        assert future.result()
    assert steps == [2] and torch.get_num_threads() == threads


def test_ctrl_c_ends_the_work():
    def work(advance):
        for _ in range(1000):
            advance(1)
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), in_background(work, lambda _: None) as future:
        raise KeyboardInterrupt
    assert isinstance(future.exception(), CancelledError)


def test_findings_hold_the_quick_program_and_call_the_task_from_one_thread(monkeypatch):
    model, task = toy.load("mystery-easy")
    callers = set()

    def noting(method):
        def noted(*arguments, **keywords):
            callers.add(threading.current_thread())
            return method(*arguments, **keywords)

        return noted

    for name in ("sample", "pairs"):
        monkeypatch.setattr(Task, name, noting(getattr(Task, name)))
    found = toy.findings(model, task, examples=64).program
    assert callers == {threading.current_thread()}
    assert found.code == toy.decompile(model, task, quick=True).code
