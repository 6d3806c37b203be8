"""Goal-Search and Doom."""

import itertools
from contextlib import closing

import cv2
import numpy as np
import psutil
import pytest

import kit
from casl_runtime import sim
from casl_runtime.sim import doom_map, goal_search, mazes
from casl_runtime.sim.goal_search import BLUE, COLOURS, FORWARD, GREEN, LEFT, RED, RIGHT, SIDE, TEAL, WALL


def reachable(is_open, start):
    _, labels = cv2.connectedComponents(is_open.astype(np.uint8), connectivity=4)
    return labels == labels[start]


@pytest.mark.parametrize("rooms", [2, 4, 7])
def test_a_maze_is_a_tree_and_neither_goal_bars_the_other(rooms):
    for maze in itertools.islice(mazes.stream(np.random.default_rng(0), rooms), 50):
        assert reachable(maze.is_open, maze.start).sum() == maze.is_open.sum() == 2 * rooms * rooms - 1
        for goal, other in (maze.goals, maze.goals[::-1]):
            barred = maze.is_open.copy()
            barred[other] = False
            assert reachable(barred, maze.start)[goal]


def test_the_thousand_held_out_mazes_are_fixed_all_played_and_never_practised_on():
    def keys(world):
        sides = (board.reshape(SIDE, SIDE)[:size, :size] for board, size in zip(world.board, world.size, strict=True))
        return {np.select([board >= WALL, board > 0], [2, 1]).tobytes() for board in sides}

    tested, practice = keys(sim.make("goal-search", 1000, seed=1)), sim.make("goal-search", 3000, practice=True)
    assert len(tested) == 1000
    assert tested == keys(sim.make("goal-search", 1000, seed=2))
    assert goal_search.held_out()[4].goals == ((3, 1), (1, 12))
    practice.curriculum.skill[:] = 4  # the smallest tested size, of which there are few enough to meet again
    practice.restart(np.arange(3000))
    assert set(practice.size) == {5, 7}
    assert not tested & keys(practice)


def test_a_random_agent_lands_near_the_papers_row():
    world, random = sim.make("goal-search", 1000), np.random.default_rng(0)
    won, is_over = np.zeros((2, 1000), bool)
    for _ in range(500):
        outcome = world.advance(random.integers(3, size=1000))
        won, is_over = won | (outcome.success & ~is_over), is_over | outcome.terminated
    assert outcome.truncated.any()
    assert [won[world.size <= 11].mean(), won[world.size > 11].mean()] == pytest.approx([0.460, 0.296], abs=0.05)


def corridor(task, seed=0):
    """The start, with the red goal two cells ahead, a wall behind that, and the teal goal a cell to the left."""
    world = sim.make(task, seed=seed)
    start, board = world.start[0], world.board[0]
    indicator = board[start + SIDE + 1]
    board[:] = WALL
    board[[start, start + SIDE, start + 2 * SIDE, start + 1, start + 4 * SIDE]] = 0, 0, RED, TEAL, RED
    board[start + SIDE + 1] = indicator
    return world


def test_the_view_is_three_wide_and_ends_at_a_wall_and_the_indicator_names_the_goal():
    for seed in range(4):
        world = corridor("goal-search", seed)
        indicator = GREEN if world.goal[0] == RED else BLUE
        near = [[WALL, WALL, WALL], [WALL, RED, WALL], [indicator, 0, WALL], [TEAL, 0, WALL]]
        np.testing.assert_array_equal(world.observe()["camera"][0], COLOURS[[[0, 0, 0]] * 11 + near])
    before = world.observe()["pose"][0]
    outcome = world.advance(np.array([LEFT]))
    np.testing.assert_allclose(world.observe()["pose"][0] - before, [0, 1, 0, 0, 0.5**0.5, 0.5**0.5 - 1], atol=1e-6)
    assert (outcome.terminated[0], outcome.reward[0]) == (True, 1 if world.goal[0] == TEAL else -1)


def test_in_the_repeating_form_a_touch_leads_back_to_the_start():
    world = corridor("goal-search-repeating")
    first, world.goal[0] = world.observe()["pose"], RED
    outcomes = [world.advance(np.array([action])) for action in (FORWARD, FORWARD, LEFT, FORWARD, FORWARD)]
    assert [outcome.reward[0] for outcome in outcomes] == [0, 1, -1, 0, 1]
    assert not any(outcome.terminated[0] for outcome in outcomes)
    np.testing.assert_array_equal(world.observe()["pose"], first)


def test_in_the_sound_form_only_the_ears_can_tell_the_goal():
    world = sim.make("goal-search-sound", 20)
    seen = world.observe()
    assert not np.isin(world.board, (GREEN, BLUE)).any()
    assert [kit.pitch(sound) > 1000 for sound in seen["microphone"]] == list(world.goal == RED)


def test_the_bundled_map_solves_held_out_mazes():
    result = kit.casl("run", "goal-search", "--sim", "goal-search", "--fast", "--episodes", goal_search.HELD_OUT)
    assert result["success_rate"] >= 0.99  # as the README says


def test_doom_shows_and_sounds_its_torch_and_its_driver_finds_the_tower(tmp_path, monkeypatch):
    pytest.importorskip("vizdoom")
    monkeypatch.chdir(tmp_path)
    with closing(sim.make("doom-maze", practice=True)) as world:
        practised, tested = ({m.is_open.tobytes() for m in each} for each in (world.mazes, mazes.held_out(4, 50, True)))
        assert not practised & tested
        world.curriculum.skill[:] = 8
        for _ in range(3):
            (game,), seen = world._games, world.observe()
            colour = game._maze.goals.index(game._right)
            assert seen["camera"][0].mean(axis=(0, 1))[:2].argmax() == colour
            assert kit.pitch(seen["microphone"][0], 11_025) == pytest.approx(doom_map.PITCHES_HZ[colour], abs=10)
            world.advance(np.array([RIGHT]))
            assert np.degrees(2 * np.arctan2(*world.observe()["pose"][0, 4:])) == pytest.approx(-120, abs=1)
            while not any((outcome := world.advance(world.expert_action()))[1:3]):
                pass
            assert (outcome.reward[0], outcome.success[0]) == (1, True)
            world.restart(np.arange(1))
    assert not [child for child in psutil.Process().children() if "vizdoom" in child.name()]
    assert not list(tmp_path.iterdir())
