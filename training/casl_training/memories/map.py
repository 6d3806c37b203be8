"""The Neural Map (Parisotto and Salakhutdinov, 2018): a grid of cells, written where the robot is and read everywhere.

`NeuralMap.read_and_write` holds the equations. It reaches the cells through `DenseCells` when it takes one step, and
through `SparseCells` when it learns from many.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from casl_training.memories.lstm import Lstm
from casl_training.memory import Feed, Memory, State, cleared, dense
from casl_training.settings import NetworkSettings

FILTERS, SUMMARY = 8, 256  # of the global read


class NeuralMap(Memory):
    needs_place = True

    def __init__(self, inputs: int, settings: NetworkSettings) -> None:
        super().__init__(inputs, settings)
        self.layout = layout = settings.map
        size, channels = layout.size, layout.channels
        self.keys = slice(channels // 2 if layout.keyed else channels)
        self.values = slice(channels // 2 if layout.keyed else 0, None)
        found = len(range(channels)[self.values])
        self.shapes |= {"map": (size * size, channels)}  # row by row

        self.first, *later = (nn.Conv2d(each, FILTERS, 3) for each in (channels, FILTERS, FILTERS))
        for layer in (self.first, *later):
            nn.init.orthogonal_(layer.weight, 2)
            nn.init.constant_(layer.get_parameter("bias"), 0.01)  # so that an empty map is off the ReLU's corner
        self.later = nn.ModuleList(later)
        self.summary = nn.Sequential(
            dense(FILTERS * (size - 6) ** 2, SUMMARY, 2), nn.ReLU(True), dense(SUMMARY, channels)
        )

        self.controller = Lstm(inputs + channels + found, settings) if layout.controller else None
        if self.controller:
            self.shapes |= {"controller": (self.width,), "cell": (self.width,), "context": (found,)}
        self.query = dense(self.width if self.controller else inputs + channels, self.keys.stop)

        known = inputs + channels + found
        if layout.write == "gru":
            self.gates = dense(known + channels, 2 * channels)
            self.proposal = dense(known, channels)
            self.kept = dense(channels, channels, bias=False)
        else:
            layers = dense(known + channels, self.width), nn.ReLU(), dense(self.width, channels), nn.Tanh()
            self.writer = nn.Sequential(*layers)
        reads = self.width * layout.controller + 2 * channels + found
        self.output = nn.Sequential(dense(reads, self.width, 1.5), nn.ReLU(), dense(self.width, self.width), nn.Tanh())

    def read_and_write(self, fused: Tensor, cells: DenseCells | SparseCells, state: State) -> State:
        """s is `fused`, r `whole`, c `context`, m `here` and w `written`. Both reads come before the write."""
        whole = self.summary(cells.features().flatten(1))
        asked, carried = torch.cat([fused, whole], dim=1), {}
        asking, thoughts = asked, []
        if self.controller:
            recalled = {"hidden": state["controller"], "cell": state["cell"]}
            asking, cell = self.controller(torch.cat([asked, state["context"]], dim=1), recalled).values()
            thoughts = [asking]
        context = cells.look_up(self.query(asking)[:, None])
        here = cells.here()
        known = torch.cat([asked, context], dim=1)
        if self.layout.write == "gru":
            reset, update = self.gates(torch.cat([known, here], dim=1)).sigmoid().chunk(2, dim=1)
            written = torch.lerp(here, (self.proposal(known) + self.kept(reset * here)).tanh(), update)
        else:
            written = self.writer(torch.cat([known, here], dim=1))
        cells.write(written, here)
        if self.controller:
            carried = {"controller": asking, "cell": cell, "context": context}
        return {"hidden": self.output(torch.cat([*thoughts, whole, context, written], dim=1))} | carried

    def forward(self, fused: Tensor, state: State, place: Tensor | None = None) -> State:
        cells = DenseCells(self, state["map"], place)
        return self.read_and_write(fused, cells, state) | {"map": cells.cells}

    def unroll(self, feed: Feed, state: State, resets: Tensor, places: Tensor | None) -> Tensor:
        if self.layout.egocentric:  # every cell moves, and some fall off the edge
            return super().unroll(feed, state, resets, places)
        assert places is not None
        cells, hiddens = SparseCells(self, state["map"], resets, self.cell_at(places)), []
        state = {name: tensor for name, tensor in state.items() if name != "map"}
        for t, reset in enumerate(resets):
            state = cleared(state, reset)
            state = self.read_and_write(feed(t, state["hidden"]), cells, state)
            hiddens.append(state["hidden"])
        return torch.stack(hiddens)

    def explain(self, fused: Tensor, without: Tensor, state: State, place: Tensor | None = None) -> dict[str, Tensor]:
        cells, size = DenseCells(self, state["map"], place), self.layout.size
        self.read_and_write(fused, cells, state)
        # Alike cells get alike colours, and an empty one is black.
        mixed = cells.cells @ torch.cos(
            torch.outer(torch.arange(self.layout.channels) + 0.5, torch.tensor([1.0, 2, 2.7]))
        )
        colours = (mixed * 6 / self.layout.channels**0.5).sigmoid() * (cells.cells != 0).any(dim=2, keepdim=True)
        return {
            "map_colours": colours.unflatten(1, (size, size)),
            "map_read": cells.weights.reshape(-1, size, size),
            "map_written": cells.cell.clone(),
        }

    def cell_at(self, place: Tensor) -> Tensor:
        """Return the place's cell. Off the map, it is the nearest cell on the edge."""
        row, column = place[..., :2].clamp(0, self.layout.size - 1).unbind(dim=-1)
        return row * self.layout.size + column

    def filtered(self, cells: Tensor) -> list[Tensor]:
        """Return the output of each of the global read's convolutions, before its ReLU: [batch, place, filter]."""
        outputs = [self.first(cells.unflatten(1, (self.layout.size, self.layout.size)).permute(0, 3, 1, 2))]
        for layer in self.later:
            outputs.append(layer(outputs[-1].relu()))
        return [each.permute(0, 2, 3, 1).flatten(1, 2) for each in outputs]


class DenseCells:
    """The cells as they stand, for one step: [batch, cell, channel]."""

    def __init__(self, memory: NeuralMap, cells: Tensor, place: Tensor | None) -> None:
        assert place is not None
        size = memory.layout.size
        self._memory = memory
        self.cell = memory.cell_at(place)
        if memory.layout.egocentric:  # M'[a, b] = M[a + u, b + v], with zeros coming in
            rows, columns = (torch.arange(size, device=place.device) + place[:, 2:, None]).unbind(dim=1)
            sources = torch.stack(torch.broadcast_tensors(rows[:, :, None], columns[:, None]), dim=3).flatten(1, 2)
            is_inside = ((sources >= 0) & (sources < size)).all(dim=2, keepdim=True)
            cells = _taken(cells, memory.cell_at(sources)) * is_inside
            self.cell = torch.full_like(self.cell, size // 2 * (size + 1))
        self.cells = cells

    def features(self) -> Tensor:
        return self._memory.filtered(self.cells)[-1].relu()

    def look_up(self, query: Tensor) -> Tensor:
        self.weights = (query @ self.cells[..., self._memory.keys].mT).softmax(dim=2)
        return (self.weights @ self.cells[..., self._memory.values])[:, 0]

    def here(self) -> Tensor:
        return _taken(self.cells, self.cell[:, None])[:, 0]

    def write(self, written: Tensor, here: Tensor) -> None:
        self.cells = self.cells.scatter(1, self.cell[:, None, None].expand_as(written[:, None]), written[:, None])


class SparseCells:
    """The cells over many steps, as the map that they began with and a list of what has been written since.

    The robot's path is known beforehand, and with it which entries are alive at each step. So no step copies the map,
    and no gradient of the whole map is ever formed. Entry 0 of the list stands for every empty cell.
    """

    def __init__(self, memory: NeuralMap, first: Tensor, resets: Tensor, path: Tensor) -> None:
        steps, batch = path.shape
        _, count, channels = first.shape
        size = memory.layout.size
        self._memory, self._first, self._t = memory, first, 0
        self._entries = first.new_zeros(batch, 1, channels)

        # Which entry each cell holds at each step. Those of the first map are numbered before the list's.
        owner = torch.arange(count, device=path.device).repeat(batch, 1)
        underfoot = torch.empty_like(path[..., None])
        shares = first.new_zeros(steps, batch, count + steps)
        ones = first.new_ones(batch, count)
        for t, (reset, cell) in enumerate(zip(resets[..., None], path[..., None], strict=True)):
            shares[t].scatter_add_(1, owner.masked_fill_(reset, count), ones)
            underfoot[t] = owner.gather(1, cell)
            owner.scatter_(1, cell, count + 1 + t)
        # As a bias on the scores: the log of how many cells hold the entry. Only the empty one can be in several.
        empty = shares[..., count].clamp(min=1).log()
        self._log_shares = shares.clamp_(max=1).sub_(1).mul_(1e9)[:, :, None]
        self._log_shares[:, :, 0, count] += empty
        self._first_here = _taken(first, path.T).transpose(0, 1) * (underfoot < count)
        self._entry_here = (underfoot - count).clamp(min=0)

        weights = [layer.get_parameter("weight") for layer in (memory.first, *memory.later)]
        layers = zip(weights, memory.filtered(first), memory.filtered(torch.zeros_like(first[:1])), strict=True)
        self._goes_on = (~resets).to(first)
        self._convolutions = [
            IncrementalConvolution(weight, 1 + 2 * depth, outputs, empty[0, 0], (path // size, path % size))
            for depth, (weight, outputs, empty) in enumerate(layers)
        ]

    def features(self) -> Tensor:
        for convolution in self._convolutions:
            convolution.keep(self._goes_on[self._t])
        return self._convolutions[-1].rectified()

    def look_up(self, query: Tensor) -> Tensor:
        keys = self._memory.keys
        values = self._memory.values
        sizes = [self._first.shape[1], self._t + 1]
        scores = torch.cat([query @ self._first[..., keys].mT, query @ self._entries[..., keys].mT], dim=2)
        old, new = (scores + self._log_shares[self._t, ..., : sum(sizes)]).softmax(dim=2).split(sizes, dim=2)
        return torch.baddbmm(old @ self._first[..., values], new, self._entries[..., values])[:, 0]

    def here(self) -> Tensor:
        return self._first_here[self._t] + _taken(self._entries, self._entry_here[self._t])[:, 0]

    def write(self, written: Tensor, here: Tensor) -> None:
        changes = written - here
        for convolution in self._convolutions[:-1]:
            changes = convolution.pass_on(changes, self._t)
        self._convolutions[-1].take(changes, self._t)
        self._entries = torch.cat([self._entries, written[:, None]], dim=1)
        self._t += 1


class IncrementalConvolution:
    """One convolution's outputs, kept up to date. A write changes a square of its inputs, and a wider one of these.

    Changes beyond the edge are put in one spare place. They pass on only to places beyond the next layer's edge.
    """

    def __init__(self, weight: Tensor, span: int, outputs: Tensor, empty: Tensor, path: tuple[Tensor, Tensor]) -> None:
        """`span` is the side of that square of inputs. `empty` is what each place gives when the map is empty."""
        (batch, places, _), device = outputs.shape, outputs.device
        self._empty = empty.repeat(places)
        self._offsets = functional.pad(outputs - empty, (0, 0, 0, 1))
        each_input = torch.eye(span * span * weight.shape[1], dtype=weight.dtype, device=device)
        pictures = each_input.unflatten(1, (span, span, -1)).movedim(3, 1)
        self._spread = functional.conv2d(pictures, weight, padding=2).movedim(1, 3).flatten(1)
        side = math.isqrt(places)
        back = torch.arange(-span - 1, 1, device=device)
        rows = path[0][..., None, None] + back[:, None]
        columns = path[1][..., None, None] + back
        is_inside = (rows >= 0) & (rows < side) & (columns >= 0) & (columns < side)
        starts = (places + 1) * torch.arange(batch, device=device)[:, None, None]
        self._reached = (starts + torch.where(is_inside, rows * side + columns, places)).flatten(1)

    def keep(self, goes_on: Tensor) -> None:
        self._offsets = self._offsets * goes_on[:, None, None]

    def rectified(self) -> Tensor:
        return (self._offsets.flatten(1)[:, :-FILTERS] + self._empty).relu_()

    def take(self, inputs: Tensor, t: int) -> Tensor:
        """Take the changes of the inputs, and return those of the outputs."""
        changes = inputs @ self._spread
        rows = self._offsets.flatten(0, 1)
        self._offsets = rows.index_add(0, self._reached[t], changes.view(-1, FILTERS)).view_as(self._offsets)
        return changes

    def pass_on(self, inputs: Tensor, t: int) -> Tensor:
        """Take them likewise, and return the changes after the ReLU."""
        changes = self.take(inputs, t)
        after = self._offsets.flatten(0, 1).index_select(0, self._reached[t]).view_as(changes)
        after = after + self._empty[:FILTERS].repeat(changes.shape[1] // FILTERS)
        return after.relu() - (after - changes).relu()


def _taken(cells: Tensor, index: Tensor) -> Tensor:
    """Pick [batch, count] of the [batch, cell, channel] cells."""
    return cells.gather(1, index[..., None].expand(-1, -1, cells.shape[2]))


MEMORY = NeuralMap
