"""A policy file, loaded into onnxruntime. Nothing here knows the network's architecture."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from casl_runtime.errors import CaslError, explain
from casl_runtime.policy.actions import Action, ContinuousActions
from casl_runtime.policy.contract import Contract
from casl_runtime.policy.file import PolicyFile, keep_only
from casl_runtime.policy.providers import Provider, open_session

CONTROLS = ("reset", "noise", "greedy", "forced_option")
OUTPUTS = ("action", "probabilities", "option", "attention")
EXPLANATIONS = ("gate_activations", "gate_shares", "map_colours", "map_read", "map_written")  # optional outputs
COMPARED_STEPS = 100  # on which any other provider must agree with the CPU
PROVIDER_TOLERANCE = 0.02  # a GPU may multiply with 10 bits of precision

State = dict[str, np.ndarray]


@dataclass(slots=True)
class Decision:
    """What the policy made of one step."""

    action: Action
    probabilities: np.ndarray  # of each action under the option; for continuous ones, of about the value chosen
    option: int
    attention: np.ndarray  # on each sensor
    is_finite: bool
    explanation: dict[str, np.ndarray]  # the EXPLANATIONS that the policy has, if it was loaded to give them

    def figures(self) -> list[float]:
        """Return its numbers, in the order of `figure_names`."""
        values = self.action.tolist() if isinstance(self.action, np.ndarray) else []
        return [*self.attention.tolist(), *self.probabilities.tolist(), *values]


def figure_names(contract: Contract) -> list[str]:
    """Return the names of a decision's numbers, in traces, topics and recordings."""
    titles = ("probability", "value") if contract.actions.shape else ("probability",)
    by_action = (f"{title}.{name}" for title in titles for name in contract.actions.names)
    return [*(f"attention.{name}" for name in contract.by_name), *by_action]


class Policy:
    """A policy that is ready to step. With `explains`, its decisions also hold what a report shows."""

    def __init__(self, name: str | os.PathLike[str], provider: Provider = "cpu", explains: bool = False) -> None:
        file = PolicyFile.read(name)
        self.path = file.path
        self.sha256 = file.sha256
        self.contract = file.contract
        offered = {output.name for output in file.model.graph.output}
        self._explanations = [name for name in EXPLANATIONS if explains and name in offered]
        outputs = [*OUTPUTS, *(f"next.{tensor.name}" for tensor in self.contract.state), *self._explanations]
        keep_only(file.model.graph, outputs)
        self._lock = threading.Lock()
        reference = None if provider == "cpu" else Policy(file.path, "cpu", explains)
        try:
            self._session = open_session(file.model, provider)
            self._allocate(outputs)
            self._binding = None if reference else self._bound()
            self._warm_up()
            if reference and (difference := _first_difference(self, reference)):
                raise CaslError(f"{provider} does not give the CPU's outputs ({difference}); use the cpu provider")
        except CaslError:
            raise
        except Exception as error:  # onnxruntime's own exceptions share no base class
            if reference:
                raise CaslError(
                    f"{provider} cannot run {self.path} ({explain(error)}); use the cpu provider"
                ) from error
            raise CaslError(f"{self.path} is damaged and does not run ({explain(error)}); export it again") from error
        self.provider: str = self._session.get_providers()[0]

    def blank_state(self) -> State:
        return {tensor.name: np.zeros((1, *tensor.shape), tensor.dtype) for tensor in self.contract.state}

    def step(
        self,
        inputs: Mapping[str, np.ndarray],
        state: State,
        reset: bool,
        noise: np.ndarray,
        greedy: bool,
        forced_option: int = -1,
    ) -> tuple[Decision, State]:
        """Take one step. A sensor absent from `inputs` is blank, and `noise` is `contract.noise_size` uniforms."""
        with self._lock:
            for name, buffer in self._sensors.items():
                buffer[0] = inputs.get(name, 0)
            for name, buffer in self._state.items():
                buffer[:] = state[name]
            for buffer, value in zip(self._controls, (reset, noise, greedy, forced_option), strict=True):
                buffer[0] = value
            if self._binding is not None:
                self._session.run_with_iobinding(self._binding)
            else:
                for buffer, result in zip(self._results, self._session.run(self._outputs, self._feed), strict=True):
                    buffer[:] = result
            action, probabilities, option, attention, *rest = [buffer.copy() for buffer in self._results]
            is_finite = math.isfinite(self._floats.dot(self._floats))
        if isinstance(actions := self.contract.actions, ContinuousActions):
            chosen = action[0].clip(actions.low, actions.high, dtype=np.float32)
        elif not 0 <= (chosen := action.item()) < len(actions.names):
            raise CaslError(f"{self.path} chose action {chosen}, which it does not describe; export it again")
        explanation = {name: each[0] for name, each in zip(self._explanations, rest[len(state) :], strict=True)}
        decision = Decision(chosen, probabilities[0], option.item(), attention[0], is_finite, explanation)
        return decision, dict(zip(self._state, rest, strict=False))

    def _warm_up(self) -> None:
        """Take a step before any robot moves, since the first are slow, and check the shapes that it gives."""
        contract = self.contract
        decision, _ = self.step({}, self.blank_state(), False, np.zeros(contract.noise_size, np.float32), True)
        given = (self._results[0].shape[1:], decision.probabilities.shape, decision.attention.shape)
        described = (contract.actions.shape, (len(contract.actions.names),), (len(contract.sensors),))
        if given != described:
            raise ValueError("its outputs do not match its description")

    def _allocate(self, outputs: list[str]) -> None:
        """Make the arrays that every step reads and writes."""
        self._sensors = {sensor.name: sensor.blank()[None] for sensor in self.contract.sensors}
        self._state = self.blank_state()
        noise = np.zeros((1, self.contract.noise_size), np.float32)
        self._controls = [np.zeros(1, bool), noise, np.zeros(1, bool), np.full(1, -1, np.int64)]
        names = [*(f"sensor.{name}" for name in self._sensors), *(f"state.{name}" for name in self._state), *CONTROLS]
        feed = dict(zip(names, [*self._sensors.values(), *self._state.values(), *self._controls], strict=True))
        self._outputs, self._feed = outputs, feed
        self._results = self._session.run(outputs, feed)
        # All the floats share one array, so that one operation checks them.
        floats = [index for index, result in enumerate(self._results) if result.dtype == np.float32]
        self._floats = np.concatenate([self._results[index] for index in floats], axis=None)
        ends = np.cumsum([self._results[index].size for index in floats])
        for index, part in zip(floats, np.split(self._floats, ends), strict=False):
            self._results[index] = part.reshape(self._results[index].shape)

    def _bound(self) -> Any:
        """Give onnxruntime the arrays to keep. Handing it new ones each step takes a third as long as the network.

        This is for the CPU alone. A provider with memory of its own copies a bound input once, and never again.
        """
        binding = self._session.io_binding()
        results = dict(zip(self._outputs, self._results, strict=True))
        for bind, arrays in ((binding.bind_input, self._feed), (binding.bind_output, results)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        return binding


def _first_difference(policy: Policy, reference: Policy) -> str | None:
    """Take the same steps with both, each from the reference's state and option, and say where they first differ."""
    contract = reference.contract
    random = np.random.default_rng(0)
    state = reference.blank_state()
    for index in range(COMPARED_STEPS):
        inputs = {sensor.name: _static(random, sensor.blank()) for sensor in contract.sensors}
        reset = index == COMPARED_STEPS // 2
        given = (inputs, state, reset, random.random(contract.noise_size, np.float32), True)
        expected, state = reference.step(*given)
        got, got_state = policy.step(*given, forced_option=expected.option)
        pairs = {
            "probabilities": (got.probabilities, expected.probabilities),
            "attention": (got.attention, expected.attention),
            **{f"next.{name}": (got_state[name], state[name]) for name in state},
        }
        surety = expected.probabilities.min() if contract.actions.shape else expected.probabilities.max()
        if surety > 0.5 + PROVIDER_TOLERANCE:  # otherwise rounding may tip a dead heat
            pairs["action"] = (np.asarray(got.action), np.asarray(expected.action))
        for name, pair in pairs.items():
            if not np.allclose(*pair, rtol=PROVIDER_TOLERANCE, atol=PROVIDER_TOLERANCE, equal_nan=True):
                return f"{name} differs at step {index}"
    return None


def _static(random: np.random.Generator, blank: np.ndarray) -> np.ndarray:
    """Return noise in the shape of a sensor's reading, at a strength of its own."""
    wave = random.uniform(-1, 1, blank.shape) * random.uniform(0.2, 0.9)
    return (255 * abs(wave) if blank.dtype == np.uint8 else wave**3).astype(blank.dtype)
