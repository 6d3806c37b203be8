"""The maths, against numbers worked by hand."""

import itertools
import math

import numpy as np
import pytest
import torch

import kit
from casl_runtime import sim
from casl_runtime.media.sound import to_float
from casl_runtime.policy.actions import ContinuousActions, DiscreteActions
from casl_runtime.sensors.audio import AudioSensor
from casl_runtime.sensors.image import ImageSensor
from casl_runtime.sensors.vector import VectorSensor
from casl_training import presets
from casl_training.algorithms.base import entropy, lambda_returns, termination_loss
from casl_training.algorithms.muon import orthogonalised
from casl_training.algorithms.registry import make_learner
from casl_training.collection.collector import arrival_value
from casl_training.collection.rollout import Experience
from casl_training.memories.lstm import Lstm
from casl_training.models.attention import Attention
from casl_training.models.audio_features import LogMel, StretchedCepstra, StrongestTone
from casl_training.models.encoders.base import make_encoder
from casl_training.models.layers import Patterns
from casl_training.models.network import Network
from casl_training.models.options import Choice, Heads, Options, pick
from casl_training.settings import MEMORIES, LearnerSettings, NetworkSettings
from tasks import rollouts

T = torch.tensor


def assert_close(actual, expected, atol=1e-5):
    np.testing.assert_allclose(torch.as_tensor(actual).detach(), expected, atol=atol, rtol=0)


def assign(layer, weight, bias):
    layer.load_state_dict({"weight": T(weight), "bias": T(bias)})


@pytest.mark.parametrize(("fusion", "fused"), [("concatenate", [0.7159, 0.5682]), ("sum", [1.2841])])
def test_attention(fusion, fused):
    attention = Attention([1, 1], NetworkSettings(memory_width=1, fusion=fusion))
    assign(attention.score[0], [[0.5, -0.25, 1.0]], [0.2])
    assign(attention.score[2], [[1.0], [-1.0]], [0.0, 0.0])
    # z = tanh(0.5 * 1 - 0.25 * 2 + 1 * 0.3 + 0.2) = 0.46212, and softmax(z, -z) = (0.7159, 0.2841).
    weighted, weights = attention(T([[1.0, 2.0]]), T([[0.3]]))
    assert_close(weights, [[0.7159, 0.2841]], 1e-4)
    assert_close(attention.fuse(weighted), [fused], 1e-4)
    assert_close(entropy(weights), 0.5968, 1e-4)


def test_the_lstm_is_torchs():
    ours, theirs = Lstm(5, NetworkSettings(memory_width=3)), torch.nn.LSTMCell(5, 3)
    weight = ours.gates.weight.detach().unflatten(0, (4, 3))[[0, 1, 3, 2]].flatten(0, 1)
    zero = torch.zeros(12)
    theirs.load_state_dict({"weight_ih": weight[:, :5], "weight_hh": weight[:, 5:], "bias_ih": zero, "bias_hh": zero})
    fused, hidden, cell = torch.randn(2, 11).split([5, 3, 3], dim=1)
    torch.testing.assert_close(
        tuple(ours(fused, {"hidden": hidden, "cell": cell}).values()), theirs(fused, (hidden, cell))
    )


def test_gate_shares():
    memory = Lstm(2, NetworkSettings(memory_width=1))
    assign(memory.gates, [[1.0, 0, 0], [1, -2, 1], [0, 0, 0], [0, 0, 0]], [0.0, 0.5, 0, 0])
    activations, shares = memory.explain(T([[1.0, 1]]), T([[[0.0, 1], [1, 0]]]), {"hidden": T([[0.5]])}).values()
    # Forget: 1 - 2 + 0.5 + 0.5 = 0. Leaving each out moves the sigmoid by 0.23106, 0.38080, 0.12246 and 0.12246.
    assert_close(activations, [[0.73106, 0.5]])
    assert_close(shares, [[[1, 0, 0, 0], [0.26968, 0.44446, 0.14293, 0.14293]]])


def heads(values, terminations):
    options = Options(DiscreteActions(names=("a", "b")), NetworkSettings(memory_width=1))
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


def test_a_continuous_action_is_split_between_levels_and_put_together_again():
    options = Options(ContinuousActions(names=("x", "y"), low=(-1, 0), high=(1, 4)), NetworkSettings())
    values = T([[0.0, 4.0], [-0.25, 1.3], [math.nan, 9.0]])
    shares = options.shares(values)
    assert_close(shares[1, 0, 7:9], [0.5, 0.5])
    assert_close(shares.sum(dim=2), [[1, 1], [1, 1], [0, 1]])
    choice = Choice(None, None, shares[:2].argmax(dim=2), shares[:2] + 0.004)  # no network is ever quite sure
    acted = options.acted(choice, T([True, True]))
    assert_close(acted, values[:2])
    assert acted[0, 0] == 0  # so a robot that means to stand does not creep
    assert_close(options.log_prob(shares[:2], choice.action), [0, math.log(0.25)], 1e-4)


def test_a_vector_is_standardised_by_all_that_was_seen():
    encoder = make_encoder(VectorSensor(name="joints", fields=("a", "b")), NetworkSettings())
    readings = torch.randn(600, 2) * T([500, 0.2]) + torch.arange(600)[:, None] * T([9, 0])
    for some in readings.split(100):
        encoder.track(encoder.prepare(some))
    assert_close(torch.stack(torch.std_mean(encoder.prepare(readings), dim=0)), [[1, 1], [0, 0]], 0.01)


def test_what_a_state_is_worth_on_arrival():
    _, outputs = heads([1.0, 3.0], [0.25, 0.6])
    assert_close(outputs.state_value, [2.9])  # 0.05 * 1 + 0.95 * 3
    for switched, expected in ((False, 1.0), (True, 2.8)):
        assert_close(arrival_value(Choice(T([0]), T([switched]), None, None), outputs, 0.1), [expected])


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
        "is_last": [False, False, True, False],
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
    assign(network.options.heads, [[0.0] * 64] * 7, [0.7] + [0.0] * 6)
    played = next(rollouts(network, worlds, rollout_steps=40)).experience
    ended, took_tool = played.reset[1:], played.reward[:-1].abs() == 1
    assert (ended & ~took_tool).any()
    assert_close(played.future[:-1], torch.where(took_tool, 0, 0.7))


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        ("mining", {}),
        ("mining", {"memory": "none"}),
        ("mining", {"fused_width": 8, "encoder": "strided"}),
        *(("goal-search-sound", {"encoder": "cells", "memory": name}) for name in MEMORIES),
        ("goal-search", {"encoder": "cells", "memory": "map", "attention": False, "map": {"egocentric": True}}),
    ],
    ids=str,
)
def test_learning_sees_the_same_steps_as_the_rollout_did(task, settings):
    torch.manual_seed(0)
    worlds = sim.make(task, 8, practice=True)
    network = Network(worlds.interface, NetworkSettings(**settings))
    torch.nn.init.normal_(network.options.heads.weight)
    first, rollout = itertools.islice(rollouts(network, worlds, rollout_steps=12), 2)
    played = rollout.experience
    outputs: Heads = network.unroll(rollout.readings, rollout.first_state, played.reset)[0]
    assert played.reset.any()
    assert_close(pick(outputs.values, played.option), played.value, 1e-4)
    assert_close(
        network.options.log_prob(outputs.logits_under(played.option).softmax(-1), played.action),
        played.log_prob,
        1e-4,
    )
    assert torch.equal(played.last_option, torch.cat([first.experience.option[-1:], played.option[:-1]]))


def test_log_mel_is_the_fourier_transform_on_the_mel_scale():
    sound = to_float(kit.tone(2000, 0.1, 16_000))
    layer = LogMel(AudioSensor(), 32)
    picture = layer(T(sound[None]))[0, ..., 0].numpy()
    power = np.abs(np.fft.rfft(sound[-256:, 0] * np.hanning(257)[:-1])[:-1]) ** 2
    assert_close(picture[-1], np.log(power @ layer.bands[:256:2].numpy() + 1e-4) / 4, 1e-2)
    assert picture[-1].argmax() == round(33 * math.log(1 + 2000 / 700) / math.log(1 + 8000 / 700)) - 1


def test_mfccs_are_the_cosine_transform_stretched():
    bands = torch.cos(3 * math.pi * (torch.arange(32) + 0.5) / 32).expand(1, 11, 32)[..., None]
    picture = StretchedCepstra(32)(bands)[0, ..., 0]
    assert picture.shape == (84, 84)
    assert picture[0].argmax() == int(3.5 * 84 / 13)
    assert_close(picture.max(), 4, 0.1)  # 32 / 2 * sqrt(2 / 32)


@pytest.mark.parametrize("lit", [0, 0.004, 1])
@pytest.mark.parametrize("shape", [(84, 84, 1), (21, 30, 3)])
def test_the_paper_encoder_is_three_plain_convolutions_however_much_is_black(shape, lit):
    torch.manual_seed(0)
    sensor = ImageSensor(height=shape[0], width=shape[1], channels=shape[2])
    encoder = make_encoder(sensor, NetworkSettings(encoder="paper", width=0)).double()
    encoder.piece, weights = 4, list(encoder.parameters())
    for weight in weights:
        torch.nn.init.normal_(weight, std=0.2)
    pictures = torch.randn(6, *shape).double() * (torch.rand(6, *shape[:2], 1) < lit)
    plain = pictures.permute(0, 3, 1, 2)
    for weight, bias in zip(weights[::2], weights[1::2], strict=True):
        plain = torch.conv2d(plain, weight.reshape(32, -1, 3, 3), bias, stride=2, padding=1).relu()
    plain, fast = plain.permute(0, 2, 3, 1).flatten(1), encoder(pictures)
    torch.testing.assert_close(fast, plain)
    pull = torch.randn_like(plain)
    torch.testing.assert_close(*(torch.autograd.grad(each, weights, pull) for each in (fast, plain)))


@pytest.mark.parametrize("shape", [(5, 5), (2, 7), (1, 1)])
def test_the_patterns_sparse_backward_pass_is_pytorchs(shape):
    torch.manual_seed(0)
    layer, pictures = Patterns(shape, 3, 4).double(), torch.randn(6, *shape, 3).double().requires_grad_()
    given, pull = [pictures, *layer.parameters()], torch.randn(6, 4).double()
    both = layer(pictures), layer.plainly(pictures)[0]
    torch.testing.assert_close(*((each, torch.autograd.grad(each, given, pull)) for each in both))


def test_what_never_moves_is_taken_out_of_a_games_picture():
    encoder = make_encoder(ImageSensor(), NetworkSettings(encoder="strided"))
    pictures = torch.stack([torch.full((84, 84, 1), level, dtype=torch.uint8) for level in (51, 153)])
    for picture in pictures:
        encoder.track(encoder.prepare(picture[None]))
    assert_close(encoder.prepare(pictures).mean(dim=(1, 2, 3)), [-0.8, 0.8])  # 4 * (0.2 - 0.4), and 4 * (0.6 - 0.4)


@pytest.mark.parametrize("shape", [(20, 300), (300, 20), (64, 64)])
def test_muon_keeps_the_directions_and_evens_out_the_sizes(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    sizes = 1e-3 * torch.logspace(0, -1.3, min(shape))
    turned = left.T @ orthogonalised(left * sizes @ right) @ right.T
    assert_close(turned - turned.diag().diag(), 0, 1e-3)
    assert 0.6 < turned.diag().min() < turned.diag().max() < 1.25
    assert not orthogonalised(torch.zeros(shape)).any()
    for power in range(-30, 0):  # the momentum of a layer whose input has died passes through all of these
        assert orthogonalised(10.0**power * left @ right).abs().max() < 1.25


def test_a2oc_by_hand():
    network = Network(sim.make("door").interface, NetworkSettings(memory_width=1))
    assign(network.options.heads, [[0.0]] * 12, [1.0, 3.0] + [0.0] * 10)  # Q = (1, 3), and every policy is even
    settings = presets.applied(presets.defaults("door"), "a2oc").learner
    settings = settings.model_copy(update={"worlds": 1, "rollout_steps": 3, "discount": 0.5, "learning_rate": 1e-9})
    rollout = next(rollouts(network, sim.make("door"), rollout_steps=3))
    columns = {
        "is_last": [False, False, False],
        "switched": [False, False, True],
        "option": [0, 0, 1],
        "reward": [1.0, 2, 4],
        "future": [1.0, 2.8, 3],
    }
    played = rollout.experience._replace(**{name: T(values)[:, None] for name, values in columns.items()})
    figures = make_learner(network, settings).update(rollout._replace(experience=played), remaining=0.1)
    # The return is cut where the option ended: G = (1 + 0.5 * 3.4, 2 + 0.5 * 2.8, 4 + 0.5 * 3), less Q: 1.7, 2.4, 2.5.
    assert_close(figures["loss/value"], 0.5 * (1.7**2 + 2.4**2 + 2.5**2) / 3)
    assert_close(figures["loss/policy"], math.log(4) * (1.7 + 2.4 + 2.5) / 3)
    assert_close(figures["loss/entropy"], -0.01 * math.log(4))


def test_the_strongest_tone_looks_the_same_at_any_pitch_and_level():
    def course(band, level, overtone=-3.0):
        picture = torch.full((1, 11, 32, 1), level - 5)
        picture[0, :, band], picture[0, :, band + 6] = level, level + overtone
        pitch, heard, rest = StrongestTone(32)(picture)[0].split([32, 1, 11 * 12 + 3])
        assert (pitch.argmax(), heard) == (band, level)
        return rest

    assert_close(course(10, 1.0), course(20, -0.5), 0.05)
    assert (course(10, 1.0, overtone=-0.3) - course(10, 1.0)).max() > 1


@pytest.mark.parametrize("task", ["rover", "rover-continuous"])
def test_rest_weighs_more_before_the_first_move_and_after_a_long_stand_but_not_in_a_pause(task):
    interface = sim.make(task).interface
    settings = LearnerSettings(algorithm="guided", worlds=1, minibatches=1, rest_weight=9)
    learner = make_learner(Network(interface, NetworkSettings()), settings)
    turns = np.array([0] * 3 + [0.9] * 2 + [0] * 23 + [0.9, 0, 0, 0])
    expert_action = T(interface.actions.from_commands(turns[:, None] * (0, 0, 1)))[:, None]
    reset, zeros, weights = torch.isin(torch.arange(32), T([0, 30]))[:, None], torch.zeros(16, 1), []
    for rollout in (slice(16), slice(16, 32)):
        columns = {
            "expert_action": expert_action[rollout],
            "reset": reset[rollout],
            "is_last": zeros > 0,
            "switched": zeros > 0,
        }
        played = Experience(**dict.fromkeys(Experience._fields, zeros) | columns)
        weights += learner._targets(played, T(0.0)).advantages[:, 0].tolist()
    assert weights == [9] * 3 + [1] * 22 + [9] * 3 + [1, 1, 9, 9]
