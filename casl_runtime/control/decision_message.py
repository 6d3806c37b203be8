"""A step as a message, for topics and recordings alike."""

from __future__ import annotations

from typing import Any

from casl_runtime.agent import Step
from casl_runtime.messages.diagnostics import OK, WARN, encode_statuses
from casl_runtime.policy.contract import Contract
from casl_runtime.policy.inference import figure_names


def encode_decision(step: Step, contract: Contract, stamp_ns: int, **more: Any) -> bytes:
    """Return a DiagnosticArray of one status, whose message is the action. Plotting tools can chart its values."""
    decision = step.decision
    values = {
        "step": step.index,
        "action": step.action,
        "option": decision.option,
        **dict(zip(figure_names(contract), decision.figures(), strict=True)),
        "reset": int(step.reset),
        "faults": "; ".join(step.faults),
        "latency_ms": round(step.latency_ms, 3),
    }
    level = WARN if step.faults else OK
    return encode_statuses(stamp_ns, [("decision", level, step.action, values | more)])
