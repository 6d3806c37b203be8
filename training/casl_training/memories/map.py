"""The Neural Map (Parisotto and Salakhutdinov, 2018): a grid of cells, written where the robot is and read everywhere.

`NeuralMap.think` holds the equations. It reaches the cells through a `Sheet` when it takes one step, and through a
`Journal` when it learns from many.
"""

from __future__ import annotations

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
        self.form = form = settings.map
        size, channels = form.size, form.channels
        self.keys = slice(channels // 2 if form.keyed else channels)
        self.values = slice(channels // 2 if form.keyed else 0, None)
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

        self.controller = Lstm(inputs + channels + found, settings) if form.controller else None
        if self.controller:
            self.shapes |= {"controller": (self.width,), "cell": (self.width,), "context": (found,)}
        self.query = dense(self.width if self.controller else inputs + channels, self.keys.stop)

        known = inputs + channels + found
        if form.write == "gru":
            self.gates, self.proposal = dense(known + channels, 2 * channels), dense(known, channels)
            self.kept = dense(channels, channels, bias=False)
        else:
            layers = dense(known + channels, self.width), nn.ReLU(), dense(self.width, channels), nn.Tanh()
            self.writer = nn.Sequential(*layers)
        reads = self.width * form.controller + 2 * channels + found
        self.output = nn.Sequential(dense(reads, self.width, 1.5), nn.ReLU(), dense(self.width, self.width), nn.Tanh())

    def think(self, fused: Tensor, cells: Sheet | Journal, state: State) -> State:
        """s is `fused`, r `whole`, c `context`, m `here` and w `written`. Both reads come before the write."""
        whole = self._global_read(cells.rectified())
        asked, carried = torch.cat([fused, whole], dim=1), {}
        asking, thoughts = asked, []
        if self.controller:
            recalled = {"hidden": state["controller"], "cell": state["cell"]}
            asking, cell = self.controller(torch.cat([asked, state["context"]], dim=1), recalled).values()
            thoughts = [asking]
        context, here = cells.look_up(self.query(asking)[:, None]), cells.here()
        known = torch.cat([asked, context], dim=1)
        if self.form.write == "gru":
            reset, update = self.gates(torch.cat([known, here], dim=1)).sigmoid().chunk(2, dim=1)
            written = torch.lerp(here, (self.proposal(known) + self.kept(reset * here)).tanh(), update)
        else:
            written = self.writer(torch.cat([known, here], dim=1))
        cells.write(written, here)
        if self.controller:
            carried = {"controller": asking, "cell": cell, "context": context}
        return {"hidden": self.output(torch.cat([*thoughts, whole, context, written], dim=1))} | carried

    def forward(self, fused: Tensor, state: State, place: Tensor | None = None) -> State:
        sheet = Sheet(self, state["map"], place)
        return self.think(fused, sheet, state) | {"map": sheet.cells}

    def unroll(self, feed: Feed, state: State, resets: Tensor, places: Tensor | None) -> Tensor:
        if self.form.egocentric:  # every cell moves, and some fall off the edge
            return super().unroll(feed, state, resets, places)
        assert places is not None
        journal, hiddens = Journal(self, state["map"], resets, self.cell_at(places)), []
        state = {name: tensor for name, tensor in state.items() if name != "map"}
        for t, reset in enumerate(resets):
            state = cleared(state, reset)
            state = self.think(feed(t, state["hidden"]), journal, state)
            hiddens.append(state["hidden"])
        return torch.stack(hiddens)

    def explain(self, fused: Tensor, without: Tensor, state: State, place: Tensor | None = None) -> dict[str, Tensor]:
        sheet, size = Sheet(self, state["map"], place), self.form.size
        self.think(fused, sheet, state)
        # Alike cells get alike colours, and an empty one is black.
        mixed = sheet.cells @ torch.cos(
            torch.outer(torch.arange(self.form.channels) + 0.5, torch.tensor([1.0, 2, 2.7]))
        )
        colours = (mixed * 6 / self.form.channels**0.5).sigmoid() * (sheet.cells != 0).any(dim=2, keepdim=True)
        return {
            "map_colours": colours.unflatten(1, (size, size)),
            "map_read": sheet.weights.reshape(-1, size, size),
            "map_written": sheet.cell.clone(),
        }

    def cell_at(self, place: Tensor) -> Tensor:
        """Off the map, it is the nearest cell on the edge."""
        row, column = place[..., :2].clamp(0, self.form.size - 1).unbind(dim=-1)
        return row * self.form.size + column

    def filtered(self, cells: Tensor) -> Tensor:
        """The global read's first convolution."""
        return self.first(cells.unflatten(1, (self.form.size, self.form.size)).permute(0, 3, 1, 2))

    def _global_read(self, rectified: Tensor) -> Tensor:
        """The rest of it. Several worlds may lie side by side in the channels."""
        worlds = rectified.shape[1] // FILTERS
        for weight, bias in (layer.parameters() for layer in self.later):
            each = weight.repeat(worlds, 1, 1, 1), bias.repeat(worlds)
            rectified = functional.conv2d(rectified, *each, groups=worlds).relu_()
        return self.summary(rectified.unflatten(1, (worlds, FILTERS)).permute(0, 1, 3, 4, 2).flatten(2).flatten(0, 1))


class Sheet:
    """The cells as they stand, for one step: [batch, cell, channel]."""

    def __init__(self, memory: NeuralMap, cells: Tensor, place: Tensor | None) -> None:
        assert place is not None
        size, self._memory, self.cell = memory.form.size, memory, memory.cell_at(place)
        if memory.form.egocentric:  # M'[a, b] = M[a + u, b + v], with zeros coming in
            rows, columns = (torch.arange(size, device=place.device) + place[:, 2:, None]).unbind(dim=1)
            sources = torch.stack(torch.broadcast_tensors(rows[:, :, None], columns[:, None]), dim=3).flatten(1, 2)
            is_inside = ((sources >= 0) & (sources < size)).all(dim=2, keepdim=True)
            cells = _taken(cells, memory.cell_at(sources)) * is_inside
            self.cell = torch.full_like(self.cell, size // 2 * (size + 1))
        self.cells = cells

    def rectified(self) -> Tensor:
        return self._memory.filtered(self.cells).relu_()

    def look_up(self, query: Tensor) -> Tensor:
        self.weights = (query @ self.cells[..., self._memory.keys].mT).softmax(dim=2)
        return (self.weights @ self.cells[..., self._memory.values])[:, 0]

    def here(self) -> Tensor:
        return _taken(self.cells, self.cell[:, None])[:, 0]

    def write(self, written: Tensor, here: Tensor) -> None:
        self.cells = self.cells.scatter(1, self.cell[:, None, None].expand_as(written[:, None]), written[:, None])


class Journal:
    """The cells over many steps, as the map that they began with and a list of what has been written since.

    The robot's path is known beforehand, and with it which entries are alive at each step. So no step copies the map,
    and no gradient of the whole map is ever formed. Entry 0 of the list stands for every empty cell.
    """

    def __init__(self, memory: NeuralMap, first: Tensor, resets: Tensor, path: Tensor) -> None:
        (steps, batch), (_, count, channels), size = path.shape, first.shape, memory.form.size
        self._memory, self._first, self._t = memory, first, 0
        self._entries = first.new_zeros(batch, 1, channels)

        # Which entry each cell holds at each step. Those of the first map are numbered before the list's.
        owner, underfoot = torch.arange(count, device=path.device).repeat(batch, 1), torch.empty_like(path[..., None])
        shares, ones = first.new_zeros(steps, batch, count + steps), first.new_ones(batch, count)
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

        # The first convolution is linear, so a write changes only the nine outputs that see its cell.
        side, offsets = size - 2, torch.arange(3, device=path.device)
        rows, columns = (path // size)[..., None, None] - offsets[:, None], (path % size)[..., None, None] - offsets
        self._is_inside = ((rows >= 0) & (rows < side) & (columns >= 0) & (columns < side)).flatten(2).to(first)
        self._reached = (rows * side + columns).clamp(0, side * side - 1).flatten(2)  # [time, batch, tap]
        self._taps = memory.first.weight.permute(1, 2, 3, 0).flatten(1)
        # Its outputs are kept for pairs of worlds, as [pair, place, filter]. One world's fill only half of AVX-512.
        pair = 2 - batch % 2
        self._bias = memory.first.get_parameter("bias").repeat(side * side, pair)
        self._goes_on = (~resets).to(first).repeat_interleave(FILTERS, dim=1).view(steps, -1, 1, pair * FILTERS)
        paired = memory.filtered(first).unflatten(0, (-1, pair)).flatten(1, 2).permute(0, 2, 3, 1)
        self._unbiased = paired.flatten(1, 2).contiguous() - self._bias

    def rectified(self) -> Tensor:
        self._unbiased = self._unbiased * self._goes_on[self._t]
        return (self._unbiased + self._bias).relu_().unflatten(1, (self._memory.form.size - 2, -1)).permute(0, 3, 1, 2)

    def look_up(self, query: Tensor) -> Tensor:
        keys, values, sizes = self._memory.keys, self._memory.values, [self._first.shape[1], self._t + 1]
        scores = torch.cat([query @ self._first[..., keys].mT, query @ self._entries[..., keys].mT], dim=2)
        old, new = (scores + self._log_shares[self._t, ..., : sum(sizes)]).softmax(dim=2).split(sizes, dim=2)
        return torch.baddbmm(old @ self._first[..., values], new, self._entries[..., values])[:, 0]

    def here(self) -> Tensor:
        return self._first_here[self._t] + _taken(self._entries, self._entry_here[self._t])[:, 0]

    def write(self, written: Tensor, here: Tensor) -> None:
        changes = ((written - here) @ self._taps).unflatten(1, (9, FILTERS)) * self._is_inside[self._t, ..., None]
        reached = self._reached[self._t].unflatten(0, (len(self._unbiased), -1)).mT.repeat_interleave(FILTERS, dim=2)
        self._unbiased.scatter_add_(1, reached, changes.unflatten(0, (len(reached), -1)).transpose(1, 2).flatten(2))
        self._entries = torch.cat([self._entries, written[:, None]], dim=1)
        self._t += 1


def _taken(cells: Tensor, index: Tensor) -> Tensor:
    """[batch, cell, channel] and [batch, count] -> [batch, count, channel]"""
    return cells.gather(1, index[..., None].expand(-1, -1, cells.shape[2]))


MEMORY = NeuralMap
