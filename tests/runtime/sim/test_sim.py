import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import kit
from casl_runtime import sim
from casl_runtime.sim import grid, tones
from casl_runtime.sim.gym import GymEnv

CELLS = np.arange(25)


def play(task, choose, worlds=40_000):
    """The mean return, discounted return and success of one episode in each world."""
    world = sim.make(task, worlds, seed=1)
    alive, totals = np.ones(worlds, bool), np.zeros((3, worlds))
    for step in range(grid.MAX_STEPS):
        outcome = world.advance(choose(world, step))
        totals += alive * np.array([outcome.reward, outcome.reward * 0.99**step, outcome.success])
        alive &= ~(outcome.terminated | outcome.truncated)
    assert not alive.any()
    return totals.mean(axis=1), totals.std(axis=1) / worlds**0.5


def assert_matches(measured, exact):
    means, errors = measured
    np.testing.assert_array_less(np.abs(means - exact), 4 * errors + 0.0011)


def moved(cell, move):
    """Worked out afresh, and not from the simulator's table."""
    down, right = {"stay": (0, 0), "up": (-1, 0), "down": (1, 0), "right": (0, 1), "left": (0, -1)}[move]
    return np.clip(cell // 5 + down, 0, 4) * 5 + np.clip(cell % 5 + right, 0, 4)


def best_miner(can_hear):
    """Value iteration over [knowledge, pickaxe, shovel, ore, agent]. Knowledge is gold, iron or none."""
    pickaxe, shovel, ore, cell = np.ix_(*[CELLS] * 4)
    near = can_hear & (abs(ore // 5 - cell // 5) <= 1) & (abs(ore % 5 - cell % 5) <= 1)
    prize = np.array([10, -10, 0]).reshape(3, 1, 1, 1, 1)
    values = np.zeros((3, 25, 25, 25, 25))
    for _ in range(25):
        values[2] = np.where(near, values[:2].mean(axis=0), values[2])
        arrive = np.where(cell == pickaxe, prize, np.where(cell == shovel, -prize, values - 1))
        options = np.stack([arrive[..., moved(CELLS, move)] for move in grid.Mining.interface.actions.names])
        values = options.max(axis=0)
    best, memory = options.argmax(axis=0), {}

    def choose(world, step):
        heard = near[0, 0, world.source, world.agent] & grid.AUDIBLE[world.agent, world.source]
        memory["knows"] = np.where(heard, world.sound - grid.GOLD, memory["knows"] if step else 2)
        tools = ((world.board == tool).argmax(axis=1) for tool in (grid.PICKAXE, grid.SHOVEL))
        return best[(memory["knows"], *tools, world.source, world.agent)]

    return choose


def best_locksmith():
    """Value iteration over [holding, right door, key, agent]."""
    holding, door, key, cell = np.ix_([0, 1], [4, 20], CELLS, CELLS)
    slips = {"up": ("left", "right"), "down": ("left", "right"), "right": ("up", "down"), "left": ("up", "down")}
    values = np.zeros((2, 2, 25, 25))
    for _ in range(100):
        onward = 0.99 * np.where(cell == key, values[1], values)
        arrive = np.where((cell == 4) | (cell == 20), holding * (cell == door), onward)
        after = {move: arrive[..., moved(CELLS, move)] for move in slips}
        options = np.stack([0.8 * after[move] + 0.1 * (after[a] + after[b]) for move, (a, b) in slips.items()])
        values = options.max(axis=0)
    best = options.argmax(axis=0)
    return lambda world, _: best[(world.sound == grid.NOISE).astype(int), world.kind, world.source, world.agent]


@pytest.mark.parametrize(("task", "exact"), [("mining", (-17.92, -15.92, 0.314)), ("door", (0.074, 0.060, 0.074))])
def test_random_play_gets_the_exact_values(task, exact):
    random = np.random.default_rng(0)
    assert_matches(play(task, lambda w, _: random.integers(len(w.interface.actions.names), size=w.worlds)), exact)


@pytest.mark.parametrize(("can_hear", "exact"), [(True, (6.182, 5.879, 1.0)), (False, (-1.452, -1.441, 0.5))])
def test_the_best_miner_gets_the_exact_values(can_hear, exact):
    assert_matches(play("mining", best_miner(can_hear)), exact)


@pytest.mark.parametrize(("task", "discounted"), [("door", 0.9105), ("door-random-key", 0.9078)])
def test_the_best_locksmith_gets_the_exact_values(task, discounted):
    assert_matches(play(task, best_locksmith()), (1.0, discounted, 1.0))


def test_ore_looks_the_same_and_sounds_different_only_nearby():
    world = sim.make("mining", 3)
    world.board[:], world.source[:], world.agent[:] = grid.EMPTY, 12, (6, 6, 0)
    world.board[:, 12], world.sound[:] = grid.ORE, (tones.GOLD, tones.IRON, tones.GOLD)
    seen = world.observe()
    assert np.array_equal(seen["camera"][0], seen["camera"][1])
    assert kit.pitch(seen["microphone"][0]) in (1320, 2640)
    assert kit.pitch(seen["microphone"][1]) in (440, 880)
    spectrum = np.abs(np.fft.rfft(seen["microphone"][2].ravel()))
    assert spectrum.max() < 5 * spectrum.mean()


def test_the_key_shows_its_kind_until_it_is_picked_up():
    world = sim.make("door", 2000)
    assert len({frame.tobytes() for frame in world.observe()["camera"]}) == 2
    world.agent[:] = 7
    world.advance(np.ones(2000, int))
    holders = np.flatnonzero(world.agent == 12)
    world.agent[:] = 0
    assert len({frame.tobytes() for frame in world.observe(holders)["camera"]}) == 1


@pytest.mark.parametrize("task", sim.TASKS)
def test_gymnasium_accepts_it_and_a_seed_repeats(task):
    check_env(GymEnv(task), skip_render_check=True)
    one, same, other = (sim.make(task, 4, seed).observe() for seed in (1, 1, 2))
    np.testing.assert_equal(one, same)
    assert not all(np.array_equal(one[name], other[name]) for name in one)
