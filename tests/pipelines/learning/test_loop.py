import pytest
import torch
from torch import nn

from pipelines.learning import loop
from pipelines.learning.loop import Batch, Checkpoint, Regime, fit, masked_loss


def draw(rng):
    inputs = torch.from_numpy(rng.standard_normal((4, 1, 16), "f4"))
    return Batch([inputs], (inputs > 0).float(), torch.ones_like(inputs))


def trained(path, progress):
    torch.manual_seed(0)
    network = nn.Conv1d(1, 1, 1)
    fit(network, draw, 60, Checkpoint(path, "recipe"), progress, Regime(learning_rate=0.3))
    return network.weight.item()


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    def stop(done, _):
        if done == 25:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    unbroken, steps = trained(tmp_path / "a", lambda *_: None), []
    with pytest.raises(KeyboardInterrupt):
        trained(tmp_path / "b", stop)
    assert trained(tmp_path / "b", lambda done, _: steps.append(done)) == unbroken
    assert steps[0] == 26
    assert unbroken > 3


def test_a_structure_that_nobody_drew_teaches_nothing():
    logits = torch.ones(1, 2, 5, requires_grad=True)
    known = torch.tensor([1.0, 0.0]).reshape(1, 2, 1).expand(1, 2, 5)
    masked_loss(logits, torch.zeros(1, 2, 5), known, 1).backward()
    assert logits.grad[0].abs().sum(1).bool().tolist() == [True, False]
