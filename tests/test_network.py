"""The maths, against numbers worked by hand."""

import math

import numpy as np
import pytest
import torch

import kit
from casl_runtime import sim
from casl_runtime.contract import AudioSensor
from casl_runtime.sound import to_float
from casl_training.attention import Attention
from casl_training.encoders import LogMel
from casl_training.learner import entropy, lambda_returns, termination_loss
from casl_training.memory import Lstm
from casl_training.network import Network, Step
from casl_training.options import Choice, Heads, Options, pick
from casl_training.rollout import Actor, Experience, arrival_value
from casl_training.settings import LearnerSettings, NetworkSettings

T = torch.tensor


def assert_close(actual, expected, atol=1e-5):
    np.testing.assert_allclose(torch.as_tensor(actual).detach(), expected, atol=atol, rtol=0)


def assign(layer, weight, bias):
    layer.load_state_dict({"weight": T(weight), "bias": T(bias)})


@pytest.mark.parametrize(("fusion", "fused"), [("concatenate", [0.7159, 0.5682]), ("sum", [1.2841])])
def test_attention(fusion, fused):
    attention = Attention(2, NetworkSettings(width=1, memory_width=1, fusion=fusion))
    assign(attention.score[0], [[0.5, -0.25, 1.0]], [0.2])
    assign(attention.score[2], [[1.0], [-1.0]], [0.0, 0.0])
    # z = tanh(0.5 * 1 - 0.25 * 2 + 1 * 0.3 + 0.2) = 0.46212, and softmax(z, -z) = (0.7159, 0.2841).
    weighted, weights = attention(T([[[1.0], [2.0]]]), T([[0.3]]))
    assert_close(weights, [[0.7159, 0.2841]], 1e-4)
    assert_close(attention.fuse(weighted), [fused], 1e-4)
    assert_close(entropy(weights), 0.5968, 1e-4)


def test_the_lstm_is_torchs():
    ours, theirs = Lstm(5, 3), torch.nn.LSTMCell(5, 3)
    weight = ours.gates.weight.detach().unflatten(0, (4, 3))[[0, 1, 3, 2]].flatten(0, 1)
    zero = torch.zeros(12)
    theirs.load_state_dict({"weight_ih": weight[:, :5], "weight_hh": weight[:, 5:], "bias_ih": zero, "bias_hh": zero})
    fused, hidden, cell = torch.randn(2, 11).split([5, 3, 3], dim=1)
    torch.testing.assert_close(
        tuple(ours(fused, {"hidden": hidden, "cell": cell}).values()), theirs(fused, (hidden, cell))
    )


def test_gate_shares():
    memory = Lstm(2, 1)
    assign(memory.gates, [[1.0, 0, 0], [1, -2, 1], [0, 0, 0], [0, 0, 0]], [0.0, 0.5, 0, 0])
    activations, shares = memory.explain(T([[1.0, 1]]), T([[[0.0, 1], [1, 0]]]), {"hidden": T([[0.5]])})
    # Forget: 1 - 2 + 0.5 + 0.5 = 0. Leaving each out moves the sigmoid by 0.23106, 0.38080, 0.12246 and 0.12246.
    assert_close(activations, [[0.73106, 0.5]])
    assert_close(shares, [[[1, 0, 0, 0], [0.26968, 0.44446, 0.14293, 0.14293]]])


def heads(values, terminations):
    options = Options(2, NetworkSettings(memory_width=1))
    assign(
        options.heads,
        [[0.0]] * 8,
        [*values, *(math.log(p / (1 - p)) for p in terminations), 0.0, math.log(3), math.log(9), 0.0],
    )
    return options, options(torch.zeros(1, 1))


@pytest.mark.parametrize(
    ("reset", "greedy", "noise", "forced", "expected"),
    [
        (False, False, (0.3, 0.5, 0.2), -1, (0, False, 0)),  # 0.3 is above beta = 0.25, so option 0 goes on
        (False, False, (0.3, 0.5, 0.3), -1, (0, False, 1)),  # its policy is (0.25, 0.75)
        (False, False, (0.2, 0.5, 0.8), -1, (1, True, 0)),  # it ends, and option 1 has the higher value
        (False, False, (0.2, 0.04, 0.8), -1, (0, True, 1)),  # it ends, and exploration draws it again
        (True, False, (0.9, 0.5, 0.95), -1, (1, False, 1)),  # an episode's first option is free
        (False, True, (0.0, 0.0, 0.0), -1, (0, False, 1)),
        (False, True, (0.0, 0.0, 0.0), 1, (1, False, 0)),
    ],
)
def test_choosing(reset, greedy, noise, forced, expected):
    options, outputs = heads([1.0, 3.0], [0.25, 0.6])
    choice = options.choose(outputs, T([0]), T([reset]), T([noise]), T([greedy]), T([forced]))
    assert (choice.option.item(), choice.switched.item(), choice.action.item()) == expected


def test_what_a_state_is_worth_on_arrival():
    _, outputs = heads([1.0, 3.0], [0.25, 0.6])
    assert_close(outputs.state_value, [2.9])  # 0.05 * 1 + 0.95 * 3
    for switched, expected in ((False, 1.0), (True, 2.8)):
        assert_close(
            arrival_value(Step(Choice(T([0]), T([switched]), None, None), outputs, None, None), 0.1), [expected]
        )


@pytest.mark.parametrize(
    ("last", "reset", "expected"), [(0, False, (-0.328125, 0)), (1, False, (0, 0.06)), (0, True, (0, 0))]
)
def test_the_termination_gradient(last, reset, expected):
    # beta (1 - beta) (Q - V + c + margin): 0.1875 * (1 - 2.9 + 0.15), and 0.24 * (3 - 2.9 + 0.15).
    options, outputs = heads([1.0, 3.0], [0.25, 0.6])
    termination_loss(
        outputs, T([last]), T([reset]), LearnerSettings(deliberation_cost=0.1, termination_margin=0.05)
    ).backward()
    assert_close(options.heads.bias.grad, [0, 0, *expected, 0, 0, 0, 0])


@pytest.mark.parametrize(
    ("decay", "expected"), [(1.0, [2.62, 1.9, 1.0, 5.6]), (0.5, [2.9125, 2.35, 1.0, 5.6]), (0.0, [2.8, 2.8, 1.0, 5.6])]
)
def test_returns(decay, expected):
    # The option ends on arriving at step 1, the episode after step 2, and the rollout after step 3.
    # With decay 0.5: G1 = 1 + 0.9 (0.5 * 2 + 0.5 * 1) = 2.35, and G0 = 1 + 0.9 (0.5 * 2 + 0.5 (2.35 - 0.1)).
    columns = {
        "reset": [True, False, False, True],
        "switched": [False, True, False, False],
        "reward": [1.0, 1, 1, 2],
        "future": [2.0, 2, 0, 4],
    }
    experience = Experience(
        **dict.fromkeys(Experience._fields) | {name: T(values)[:, None] for name, values in columns.items()}
    )
    settings = LearnerSettings(discount=0.9, trace_decay=decay, deliberation_cost=0.1)
    assert_close(lambda_returns(experience, settings)[:, 0], expected)


def test_a_time_limit_keeps_its_value_and_a_true_end_has_none():
    torch.manual_seed(0)
    worlds = sim.make("mining", 32)
    network = Network(worlds.interface, NetworkSettings(options=1))
    assign(network.options.heads, [[0.0] * 128] * 7, [0.7] + [0.0] * 6)
    played = Actor(network, worlds, 0.0).play(40).experience
    ended, took_tool = played.reset[1:], played.reward[:-1].abs() == 1
    assert (ended & ~took_tool).any()
    assert_close(played.future[:-1], torch.where(took_tool, 0, 0.7))


def test_learning_sees_the_same_steps_as_the_rollout_did():
    torch.manual_seed(0)
    worlds = sim.make("mining", 8)
    network = Network(worlds.interface, NetworkSettings())
    torch.nn.init.normal_(network.options.heads.weight)
    actor = Actor(network, worlds, 0.0)
    first, rollout = actor.play(12), actor.play(12)
    played = rollout.experience
    outputs: Heads = network.unroll(rollout.readings, rollout.first_state, played.reset)[0]
    assert played.reset.any()
    assert_close(pick(outputs.values, played.option), played.value, 1e-4)
    assert_close(pick(outputs.logits_under(played.option).softmax(-1), played.action), played.probability, 1e-4)
    assert torch.equal(played.last_option, torch.cat([first.experience.option[-1:], played.option[:-1]]))


def test_log_mel_is_the_fourier_transform_on_the_mel_scale():
    sound = to_float(kit.tone(2000, 0.1, 16_000))
    layer = LogMel(AudioSensor(), 32)
    picture = layer(T(sound[None]))[0, ..., 0].numpy()
    power = np.abs(np.fft.rfft(sound[-256:, 0] * np.hanning(257)[:-1])[:-1]) ** 2
    assert_close(picture[-1], np.log(power @ layer.bands[:128].numpy() + 1e-4) / 4, 1e-2)
    assert picture[-1].argmax() == round(33 * math.log(1 + 2000 / 700) / math.log(1 + 8000 / 700)) - 1
