"""Each memory against its equations, written out for one world, one step and one cell at a time."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn.functional import conv2d, softplus

from casl_runtime import sim
from casl_runtime.api import CaslError
from casl_training import export
from casl_training.memories.dnc import FLOOR, HEADS, TIE, WORD, Dnc
from casl_training.memories.map import NeuralMap
from casl_training.memories.mqn import Mqn
from casl_training.models.network import Network
from casl_training.models.odometer import Odometer
from casl_training.settings import MapSettings, NetworkSettings

INPUTS, STEPS, WORLDS = 5, 14, 2
cat, stack = torch.cat, torch.stack


def lstm(layer, inputs, hidden, cell):
    admit, keep, show, candidate = layer.gates(cat([inputs, hidden])).chunk(4)
    cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * cell.tanh(), cell


def literal_map(net, s, state, place):
    form, size = net.layout, net.layout.size
    everywhere = list(itertools.product(range(size), repeat=2))
    cells = dict(zip(everywhere, state["map"], strict=True))
    row, column, u, v = place.tolist()
    p = (min(max(row, 0), size - 1), min(max(column, 0), size - 1))
    if form.egocentric:
        cells = {(a, b): cells.get((a + u, b + v), torch.zeros(form.channels).double()) for a, b in everywhere}
        p = (size // 2, size // 2)
    picture = stack(list(cells.values())).T.reshape(-1, size, size)
    for layer in (net.first, *net.later):
        picture = conv2d(picture, layer.weight, layer.bias).relu()
    r, new = net.summary[2](net.summary[0](picture.permute(1, 2, 0).flatten()).relu()), {}
    if form.controller:
        new["controller"], new["cell"] = lstm(
            net.controller, cat([s, r, state["context"]]), state["controller"], state["cell"]
        )
    q = net.query(new["controller"] if form.controller else cat([s, r]))
    halves = [cell.chunk(2) if form.keyed else (cell, cell) for cell in cells.values()]
    alpha = stack([q @ key for key, _ in halves]).softmax(0)
    c, m = sum(weight * value for weight, (_, value) in zip(alpha, halves, strict=True)), cells[p]
    if form.write == "gru":
        g, z = net.gates(cat([s, r, c, m])).sigmoid().chunk(2)
        w = (1 - z) * m + z * (net.proposal(cat([s, r, c])) + net.kept(g * m)).tanh()
    else:
        w = net.writer(cat([s, r, c, m]))
    cells[p] = w
    hidden = net.output(cat([*[new[name] for name in ("controller",) if name in new], r, c, w]))
    return new | {"hidden": hidden, "map": stack(list(cells.values()))} | ({"context": c} if form.controller else {})


def literal_mqn(net, e, state, _place):
    past, h, o = (
        [each for each, filled in zip(state["encodings"], state["filled"], strict=True) if filled],
        net.context(e),
        0,
    )
    if past:
        weights = stack([h @ net.key(each) for each in past]).softmax(0)
        o = sum(weight * net.value(each) for weight, each in zip(weights, past, strict=True))
    linear, rectified = (net.output(h) + o).chunk(2)
    kept = {"encodings": stack([e, *state["encodings"][:-1]]), "filled": cat([torch.ones(1), state["filled"][:-1]])}
    return kept | {"hidden": cat([linear, rectified.relu()])}


def literal_dnc(net, x, state, _place):
    h, cell = lstm(net.controller, cat([x, state["read"]]), state["controller"], state["cell"])
    write_key, read_keys, value, modes, gates = net.interface(h).split(net.sizes)
    erase, free, allocate, write = gates.sigmoid().split([WORD, HEADS, 1, 1])
    (u,), (w,), (p,), rows = state["usage"], state["written"], state["precedence"], range(len(state["words"]))

    def content(key, words):
        cosines = [key[:-1] @ word / ((key[:-1] @ key[:-1] + FLOOR) * (word @ word + FLOOR)).sqrt() for word in words]
        return ((1 + softplus(key[-1])) * stack(cosines)).softmax(0)

    u = (u + w - u * w) * math.prod(1 - f * r for f, r in zip(free, state["looks"], strict=True))
    order = sorted(rows, key=lambda j: u[j].item() + TIE * j)
    a = stack([(1 - u[j]) * math.prod(u[i].clamp(min=FLOOR) for i in order[: order.index(j)]) for j in rows])
    w = write * (allocate * a + (1 - allocate) * content(write_key, state["words"]))
    words = state["words"] * (1 - torch.outer(w, erase)) + torch.outer(w, value)
    links = stack(
        [stack([((1 - w[i] - w[j]) * state["links"][i, j] + w[i] * p[j]) * (i != j) for j in rows]) for i in rows]
    )
    looks = []
    for key, mode, r in zip(read_keys.chunk(HEADS), modes.chunk(HEADS), state["looks"], strict=True):
        back, found, ahead = mode.softmax(0)
        looks.append(back * links.T @ r + found * content(key, words) + ahead * links @ r)
    read = cat([words.T @ r for r in looks])
    weights = {"usage": u[None], "written": w[None], "precedence": ((1 - w.sum()) * p + w)[None], "looks": stack(looks)}
    return weights | {
        "hidden": net.output(cat([h, read])),
        "controller": h,
        "cell": cell,
        "words": words,
        "links": links,
        "read": read,
    }


FORMS = [{}, {"write": "plain"}, {"keyed": True}, {"egocentric": True}, {"controller": True, "keyed": True}]


@pytest.mark.parametrize(
    ("kind", "literal", "form"),
    [*((NeuralMap, literal_map, form) for form in FORMS), (Mqn, literal_mqn, {}), (Dnc, literal_dnc, {})],
    ids=lambda each: str(getattr(each, "__name__", each)),
)
def test_a_memory_is_its_equations_in_outputs_and_gradients(kind, literal, form):
    torch.manual_seed(0)
    memory = kind(INPUTS, NetworkSettings(memory_width=6, slots=4, map={"size": 8, "channels": 4} | form)).double()
    for weight in memory.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    inputs = torch.randn(STEPS, WORLDS, INPUTS, dtype=torch.float64, requires_grad=True)
    moves = torch.randint(-1, 2, (STEPS, WORLDS, 2))
    moves[9, 0], moves[10, 0] = 9, -8  # off the map, and back
    places, resets = cat([4 + moves.cumsum(0), moves], dim=2), torch.zeros(STEPS, WORLDS, dtype=torch.bool)
    resets[6, 1] = resets[7, 1] = resets[0, 1] = True
    first = {name: torch.zeros(WORLDS, *shape).double() for name, shape in memory.shapes.items()}
    with torch.no_grad():
        for t in range(5):  # so that there is a past
            first = memory(inputs[t] + 1, first, places[t])

    plain = []
    for world in range(WORLDS):
        state, hiddens = {name: each[world] for name, each in first.items()}, []
        for t in range(STEPS):
            state = {name: each * (not resets[t, world]) for name, each in state.items()}
            state = literal(memory, inputs[t, world], state, places[t, world])
            hiddens.append(state["hidden"])
        plain.append(stack(hiddens))
    plain, pull, weights = stack(plain, dim=1), torch.randn(STEPS, WORLDS, 6).double(), [inputs, *memory.parameters()]
    expected = (plain, torch.autograd.grad(plain, weights, pull))
    for unroll in (kind.unroll, kind.__base__.unroll):  # its own fast way, and one step at a time
        ours = unroll(memory, lambda t, _: inputs[t], first, resets, places)
        torch.testing.assert_close((ours, torch.autograd.grad(ours, weights, pull)), expected)


def travelled(poses, **form):
    """The features and places of a drive through (x, y, heading in degrees)."""
    odometer, state, steps = Odometer(MapSettings(**form)), torch.zeros(1, Odometer.STATE), []
    for x, y, degrees in poses:
        half = math.radians(degrees) / 2
        features, place, state = odometer(torch.tensor([[x, y, 0, 0, math.sin(half), math.cos(half)]]), state)
        steps.append((features[0], place[0]))
    return tuple(map(stack, zip(*steps, strict=True)))


def test_places_count_from_the_start_in_whatever_frame_the_odometry_has():
    features, places = travelled([(50, -7, 90), (50, -6.5, 90), (50.5, -6.5, 0), (51, -6.5, 0)], cell_m=0.5)
    assert places.tolist() == [[7, 7, 0, 0], [6, 7, -1, 0], [6, 8, 0, 1], [6, 9, 0, 1]]  # ahead is up
    np.testing.assert_allclose(features[-1], [2 / 15, -4 / 15, 0, -1, 0, -1], atol=1e-5)


def test_a_jump_in_odometry_leaves_the_robot_where_it_was_on_the_map():
    smooth = [(9, 9, 0), (10, 9, 0), (10, 9, 0), (11, 9, 0), (11, 10, 90)]
    restarted = [*smooth[:2], (0, 0, 180), (-1, 0, 180), (-1, -1, 270)]
    torch.testing.assert_close(travelled(restarted), travelled(smooth))
    assert travelled(restarted, jump_cells=20)[1][2].tolist() == [16, 16, 10, 9]  # believed


def written_cells(poses, **form):
    memory = NeuralMap(INPUTS, NetworkSettings(map=form))
    state = {name: torch.zeros(1, *shape) for name, shape in memory.shapes.items()}
    for place in travelled(poses)[1]:
        state = memory(torch.ones(1, INPUTS), state, place[None])
    return state["map"].reshape(15, 15, -1).any(dim=2).nonzero().tolist()


def test_after_one_step_right_the_egocentric_maps_last_write_lies_one_cell_left():
    assert written_cells([(0, 0, 0), (0, -1, 0)], egocentric=True) == [[7, 6], [7, 7]]


def test_off_the_map_the_edge_is_written_and_an_egocentric_map_forgets_what_it_leaves_behind():
    out_and_back = [(x, 0, 0) for x in (*range(0, 22, 3), 19)]
    assert written_cells(out_and_back) == [[0, 7], [1, 7], [4, 7], [7, 7]]
    assert written_cells(out_and_back, egocentric=True) == [[5, 7], [7, 7], [8, 7], [11, 7]]


def test_a_map_needs_a_pose():
    with pytest.raises(CaslError, match="needs a pose sensor"):
        Network(sim.make("door").interface, NetworkSettings(memory="map"))


@pytest.mark.parametrize(
    "settings",
    [
        {"memory": "mqn"},
        {"memory": "dnc"},
        {"memory": "map", "map": {"write": "plain", "keyed": True}},
        {"memory": "map", "map": {"egocentric": True, "controller": True}},
    ],
    ids=str,
)
def test_onnx_matches_pytorch_over_a_thousand_steps_with_resets(tmp_path, settings):
    torch.manual_seed(0)
    world = sim.make("goal-search", practice=True)
    network = Network(world.interface, NetworkSettings(encoder="cells", width=16, memory_width=16, **settings))
    assert export.export(network, tmp_path / "p.onnx", {}, world) < 1e-4
