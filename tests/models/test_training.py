import math

import pytest
import torch

from memlib import MemlibError
from memlib.models.training import Schedule, train

BATCHES = [[(x / 10, 3 * x / 10 + 1) for x in range(start, start + 4)] for start in range(-10, 10, 4)]


def line(dropout=0.0):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.Dropout(dropout), torch.nn.Linear(8, 1))


def squared_error(network, batch):
    x, y = torch.tensor(batch, device=next(network.parameters()).device).T
    return ((network(x[:, None])[:, 0] - y) ** 2).mean()


def weights(network):
    return torch.cat([weight.flatten() for weight in network.parameters()])


def test_training_lowers_the_held_out_loss():
    curve = train(line(), BATCHES[1:], squared_error, Schedule(110, 0.03), held_out=BATCHES[:1])
    checked = curve.dropna(subset="held_out_loss")
    assert list(checked["step"]) == [0, 25, 50, 75, 100, 110]
    assert checked["held_out_loss"].iloc[-1] < checked["held_out_loss"].iloc[0] / 100


def test_one_seed_gives_one_result_and_another_seed_another():
    networks = [line(0.3) for _ in range(3)]
    for network, seed in zip(networks, (1, 1, 2), strict=True):
        train(network, BATCHES, squared_error, Schedule(12, seed=seed))
    assert torch.equal(weights(networks[0]), weights(networks[1]))
    assert not torch.equal(weights(networks[0]), weights(networks[2]))


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path):
    schedule, calls = Schedule(20, check_every=5), []

    def interrupted_once(network, batch):
        calls.append(batch)
        if len(calls) == 13:
            raise KeyboardInterrupt
        return squared_error(network, batch)

    whole, resumed = line(0.3), line(0.3)
    expected = train(whole, BATCHES, squared_error, schedule)
    with pytest.raises(KeyboardInterrupt):
        train(line(0.3), BATCHES, interrupted_once, schedule, resume_in=tmp_path)
    curve = train(resumed, BATCHES, interrupted_once, schedule, resume_in=tmp_path)
    assert len(calls) == 13 + 10
    assert torch.equal(weights(whole), weights(resumed)) and curve.equals(expected)


def test_other_data_does_not_resume_from_saved_progress(tmp_path):
    first, second = line(), line()
    train(first, BATCHES, squared_error, Schedule(5), resume_in=tmp_path)
    train(second, BATCHES[:2], squared_error, Schedule(5), resume_in=tmp_path)
    assert not torch.equal(weights(first), weights(second))


def test_frozen_weights_stay():
    network = line()
    before = network[0].requires_grad_(False).weight.clone()
    train(network, BATCHES, squared_error, Schedule(5))
    assert torch.equal(network[0].weight.cpu(), before)


def test_an_epoch_takes_every_batch_once():
    assert sorted(Schedule(20).batch_number(step, 7) for step in range(7, 14)) == list(range(7))


def test_bad_input_is_named():
    with pytest.raises(MemlibError, match="nothing to train"):
        train(line(), [], squared_error, Schedule(1))
    with pytest.raises(MemlibError, match="positive"):
        Schedule(0)
    with pytest.raises(MemlibError, match="nan at step 1"):
        train(line(), [[(math.nan, 1.0)]], squared_error, Schedule(1))
