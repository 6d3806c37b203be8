"""The ridge regression, and the readout that is made of it, on made-up features."""

import numpy as np
import pytest

from casl_training.imitation import readout
from casl_training.imitation.dataset import Demonstration
from casl_training.imitation.features import Features
from casl_training.imitation.ridge import FoldedRidge

TURN, STEPS = 2, 1200


def test_each_fold_is_predicted_as_a_plain_regression_on_the_others_would():
    random = np.random.default_rng(0)
    features, targets = random.normal(size=(3, 40, 5)), random.normal(size=(3, 40, 2))
    regression = FoldedRidge()
    for fold in range(3):
        regression.add(fold, features[fold], np.ones((40, 1)), targets[fold])
    gain = 0
    for fold in range(3):
        others, theirs = (np.concatenate(np.delete(each, fold, axis=0)) for each in (features, targets))
        plainly = np.linalg.solve(others.T @ others + 2 * np.eye(5), others.T @ theirs)
        np.testing.assert_allclose(regression.weights(2, without=fold)[0], plainly)
        gain += (targets[fold] ** 2 - (targets[fold] - features[fold] @ plainly) ** 2).sum(axis=0)
    np.testing.assert_allclose(regression.gain(2), gain)


def read_out(features, turns, modes=None, earlier=None):
    """The readout, and what the network is given at each step."""
    column = Features((features.astype(np.float32),))
    commands = turns[:, None] * np.eye(3)[TURN]
    commands[5::100] = np.nan
    drive = Demonstration(None, {"camera": column}, 0, commands)
    modes = np.zeros(len(turns), int) if modes is None else modes
    stretches = readout.in_folds([drive], [modes], np.array([0, 0, 1.0]), 10)
    found = readout.fit_readout("camera", stretches, earlier)
    return found, found.columns("camera", stretches, [column])[column].read(0, len(turns))


def likeness(first, second):
    return np.corrcoef(first, second)[0, 1]


def test_steering_that_the_features_cannot_tell_does_not_seem_to_be_predicted():
    random = np.random.default_rng(0)
    features, turns = random.normal(size=(STEPS, 300)), random.normal(size=STEPS)
    found, given = read_out(features, turns)
    assert likeness(features @ found.weights[:, TURN], turns) > 0.4  # on the steps that it was fitted to
    assert abs(likeness(given[:, TURN], turns)) < 0.1


def test_a_mode_has_a_prediction_of_its_own_and_what_is_common_has_another():
    random = np.random.default_rng(0)
    features, modes = random.normal(size=(STEPS, 20)), np.arange(STEPS) // 30 % 2
    _, given = read_out(features, features[:, 0] + (2 * modes - 1) * features[:, 1], modes)
    common, first, second, unused = given[:, TURN :: readout.TARGETS].T[:4]
    assert min(likeness(common, features[:, 0]), likeness(second - first, features[:, 1])) > 0.99
    assert not unused.any()


def test_an_earlier_readout_keeps_what_a_few_new_steps_do_not_show():
    random = np.random.default_rng(0)
    features = random.normal(size=(STEPS, 100))
    turns = features[:, :50].mean(axis=1)
    earlier, _ = read_out(features, turns)
    alone, carried_on = (read_out(features[:30], turns[:30], earlier=each)[0] for each in (None, earlier.weights))
    assert likeness(features @ alone.weights[:, TURN], turns) < 0.7
    assert likeness(features @ carried_on.weights[:, TURN], turns) == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(carried_on.weights[:, -readout.GIST :], earlier.weights[:, -readout.GIST :])
