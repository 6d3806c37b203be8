"""The stopwatch that casl and its peers are all trained under."""

import time

WARM_UP = 2  # updates that are not timed, so that no one is charged for starting
EPISODES = 2_000  # whose mean return must reach the goal


class Clock:
    """Runs for some seconds or, given a goal, until that return or the last of the steps."""

    def __init__(self, seconds: float = 0, goal: float | None = None, steps: int = 0) -> None:
        self.seconds, self.goal, self.steps, self.marks = seconds, goal, steps, []

    def mark(self, steps: int, returns: list[float]) -> bool:
        """Call after each update, with the returns so far. True means stop; `result` then holds the figures."""
        self.marks.append((time.perf_counter(), steps))
        if len(self.marks) < WARM_UP + 3:
            return False
        (began, first), (now, _) = self.marks[WARM_UP], self.marks[-1]
        self.result = {"steps_per_s": (steps - first) / (now - began)}
        if self.goal is None:
            return now - began >= self.seconds
        recent = sum(returns[-EPISODES:]) / EPISODES
        reached = len(returns) >= EPISODES and recent >= self.goal
        self.result |= {"reached": reached, "return": recent, "steps": steps, "seconds": now - began}
        return reached or steps >= self.steps
