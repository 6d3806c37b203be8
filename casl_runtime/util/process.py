"""Settings of the whole process, which casl's own programs make and its library never does."""

from __future__ import annotations

import ctypes
import os
import platform
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


def keep_freed_memory() -> None:
    """Stop glibc from handing each large block back to the kernel, and paying a fault for each page of the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
        libc.mallopt(_M_TOP_PAD, 64 << 20)  # or a thread's heap is still unmapped whenever it falls empty


USUAL_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}
SUSPENDING_SIGNALS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# A real fault would come again each time that a handler returned. Blocked, it still ends the process, while one that
# was only sent stays pending.
FAULT_SIGNALS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
# These cannot be caught, or do nothing to a Python process.
PASSING_SIGNALS = {
    *(signal.SIGKILL, signal.SIGSTOP, signal.SIGCONT, signal.SIGCHLD, signal.SIGURG, signal.SIGWINCH),
    *(signal.SIGPIPE, signal.SIGXFSZ),
}


class StopRequest:
    """A flag that a signal sets. A handler may interrupt the holder of any lock, so this has none."""

    def __init__(self) -> None:
        self.reason = ""
        self.is_suspending = False  # as by Ctrl-Z. Make things safe, and then call `suspend`
        self.parent_id: int | None = None  # of a process whose end is also a request

    def is_set(self) -> bool:
        if not self.reason and (faults := signal.sigpending() & FAULT_SIGNALS):
            self.reason = _name(min(faults))
        if not self.reason and self.parent_id not in (None, os.getppid()):
            self.reason = "the launch has ended"
        return bool(self.reason)

    def suspend(self) -> None:
        """Suspend the process until it is continued, unless it has been already."""
        if self.is_suspending:
            signal.raise_signal(signal.SIGSTOP)
        self.is_suspending = False

    def take(self, number: int, _frame: object) -> None:
        if number in SUSPENDING_SIGNALS or number == signal.SIGCONT:
            self.is_suspending = number != signal.SIGCONT
        else:
            self.reason = _name(number)


@contextmanager
def stop_requests(on_every_signal: bool = False) -> Iterator[StopRequest]:
    """Turns SIGINT, SIGTERM and SIGHUP into a flag, so that the work in hand ends cleanly.

    A process that moves a robot does so for every signal that would end or suspend it, and before it starts a thread.
    """
    request = StopRequest()
    if threading.current_thread() is not threading.main_thread():
        yield request
        return
    numbers: set[int] = set(USUAL_SIGNALS)
    if on_every_signal:
        numbers = {*signal.valid_signals() - PASSING_SIGNALS - FAULT_SIGNALS, signal.SIGCONT}
        signal.pthread_sigmask(signal.SIG_BLOCK, FAULT_SIGNALS)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:  # as nohup asks
        numbers.remove(signal.SIGHUP)
    previous = {number: signal.signal(number, request.take) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _name(number: int) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")
