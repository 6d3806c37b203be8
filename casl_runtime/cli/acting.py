"""What `casl run` and `casl replay` share: loading the policy, and the outputs that follow it.

The outputs that are slow to import are imported only when they are asked for.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from casl_runtime.agent import Agent, Observer
from casl_runtime.cli.arguments import ActingArguments, ReplayArguments
from casl_runtime.cli.dashboard import Dashboard
from casl_runtime.errors import CaslError
from casl_runtime.policy.inference import Policy
from casl_runtime.runs.input_dump import InputDump
from casl_runtime.runs.summary import Summary
from casl_runtime.runs.trace import Trace
from casl_runtime.util.process import keep_freed_memory


def load_policy(arguments: ActingArguments) -> Policy:
    if arguments.seed < 0:
        raise CaslError("--seed must be 0 or more")
    keep_freed_memory()
    return Policy(arguments.policy, arguments.provider, explains=arguments.report is not None)


@contextmanager
def observing(
    arguments: ActingArguments,
    agent: Agent,
    observers: list[Observer],
    title: str,
    may_wait: bool,
    status: Callable[[], str] | None = None,
    duration_s: float = 3600,
) -> Iterator[dict[str, Any]]:
    """Attach the outputs that were asked for. The result that it yields is filled in when they have closed."""
    _check_outputs(arguments, agent.policy)
    contract = agent.policy.contract
    summary = Summary()
    recorder = trace = None
    complain = partial(print, "casl:", file=sys.stderr)
    result: dict[str, Any] = {}
    with ExitStack() as stack:

        def attach(observer: Observer) -> None:
            observers.append(observer)
            stack.callback(observer.close)

        attach(summary)
        if arguments.record:
            from casl_runtime.runs.recorder import Recorder

            recorder = Recorder(arguments.record, agent, complain, may_wait)
            attach(recorder)
        if arguments.trace:
            attach(trace := Trace(arguments.trace, contract, complain, may_wait))
        if arguments.dump_inputs:
            attach(InputDump(arguments.dump_inputs, contract))
        if arguments.report:
            from casl_runtime.runs.report.page import Report

            attach(Report(arguments.report, agent.policy, title, duration_s))
        if status and sys.stderr.isatty() and not arguments.json:
            attach(Dashboard(contract, status))
        yield result
    result |= summary.result() | {"provider": agent.policy.provider}
    if recorder and recorder.problem:
        result |= {"ok": False, "recording": recorder.problem, "frames_lost": recorder.frames_lost}
    if trace and trace.problem:
        result |= {"ok": False, "trace": trace.problem}


def _check_outputs(arguments: ActingArguments, policy: Policy) -> None:
    """Refuse, before anything is written, an output that lands on an input, an output or a file of another kind."""
    taken = [policy.path]
    if isinstance(arguments, ReplayArguments):
        from casl_runtime.bags.bag import files_of

        taken += [path for each in arguments.recordings for path in (each, *files_of(each))]
    for path in filter(None, (arguments.record, arguments.trace, arguments.dump_inputs, arguments.report)):
        for other in taken:
            if path.resolve() == other.resolve() or (path.exists() and other.exists() and path.samefile(other)):
                raise CaslError(f"writing {path} would overwrite {other}; choose another name")
        taken.append(path)
    if arguments.trace:
        Trace.check(arguments.trace)
    if arguments.dump_inputs:
        InputDump.check(arguments.dump_inputs)
    if arguments.report:
        from casl_runtime.runs.report.page import Report

        Report.check(arguments.report)
