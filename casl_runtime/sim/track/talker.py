"""The person who talks to the track's robot, and so says what it ought to be doing."""

from __future__ import annotations

from casl_runtime.sim.rover.synthesis import Random
from casl_runtime.sim.track.course import LEFT_LANE, RIGHT_LANE
from casl_runtime.sim.track.soundscape import Soundscape
from casl_runtime.sim.track.words import GO, LEFT, OTHER, RIGHT, STOP, Words

OVER_ROOM_DB = (15, 25)
WAIT_S = (2.0, 6.0)  # from a stop to the next "go"
DRIVE_S = (3.0, 12.0)  # from a "go" until "stop" may be said
PATIENCE_S, MOST_REPEATS = 1.5, 2  # a "go" that is not obeyed so soon is said again, so many times in all
NAMING_M = (0.8, 1.7)  # before a fork, at which its branch is named. That is two to five seconds at the usual speed
HALTING_M = 2.0  # "stop" is said at least this far before a fork, so that there is room to name it after "go"
CHOSEN_M = 0.7  # past a fork, by which the robot is on one branch or the other
CHAT_EVERY_S = 9.0  # on average, while nothing else is being said
BREATH_S = 0.4  # between two utterances
CHAT_ROOM_M = 0.8  # other talk does not begin this near to where a branch is to be named


class Talker:
    """A command takes effect, in `is_going` and `lane`, as its word ends."""

    def __init__(self, random: Random, words: Words, soundscape: Soundscape) -> None:
        self._random = random
        self._words = words
        self._soundscape = soundscape
        self.is_going = False
        self.lane = LEFT_LANE
        self.changed_s = 0.0  # when "go" or "stop" was last said
        self.has_started = False  # since it was told to
        self.repeats = 0  # of "go"
        self.forks_passed = 0
        self._is_named = False  # the fork ahead is, or the one that is being passed
        self._naming_m = random.uniform(*NAMING_M)
        self._change_due_s = random.uniform(*WAIT_S)
        self._free_s = 0.0
        self._saying: tuple[str, float] | None = None  # a word, and when it will end

    def wait_longer(self, seconds: float) -> None:
        self._change_due_s += seconds

    def pass_time(self, now_s: float, elapsed_s: float, to_fork_m: float, past_fork_m: float, is_moving: bool) -> None:
        random = self._random
        self.has_started = self.is_going and (self.has_started or is_moving)
        if self._saying and now_s >= self._saying[1]:
            self._take_effect(self._saying[0], now_s)
        if self._is_named and past_fork_m > CHOSEN_M and to_fork_m > NAMING_M[1] + 0.1:
            self._is_named = False
            self._naming_m = random.uniform(*NAMING_M)
            self.forks_passed += 1
        if now_s < self._free_s:
            return

        is_change_due = now_s >= self._change_due_s
        to_naming_m = to_fork_m - self._naming_m if self.is_going and not self._is_named else float("inf")
        has_room_to_halt = self.forks_passed and not self._is_named and to_fork_m > HALTING_M
        if self.is_going and not self.has_started:
            if now_s > self.changed_s + PATIENCE_S and self.repeats < MOST_REPEATS:
                self.repeats += 1
                self._say(GO, now_s)
        elif to_naming_m <= 0:
            self._is_named = True
            self._say(str(random.choice([LEFT, RIGHT])), now_s)
        elif is_change_due and not self.is_going:
            self._say(GO, now_s)
        elif is_change_due and has_room_to_halt:
            self._say(STOP, now_s)
        elif to_naming_m > CHAT_ROOM_M and random.random() < elapsed_s / CHAT_EVERY_S:
            self._say(OTHER, now_s)

    def _say(self, word: str, now_s: float) -> None:
        utterance = self._words.draw(self._random, word)
        self._soundscape.say(utterance, self._random.uniform(*OVER_ROOM_DB))
        self._saying = (word, now_s + utterance.end_s)
        self._free_s = now_s + utterance.end_s + BREATH_S

    def _take_effect(self, word: str, now_s: float) -> None:
        self._saying = None
        if word in (LEFT, RIGHT):
            self.lane = LEFT_LANE if word == LEFT else RIGHT_LANE
        elif word in (GO, STOP):
            self.is_going = word == GO
            self.changed_s = now_s
            self._change_due_s = now_s + self._random.uniform(*(DRIVE_S if self.is_going else WAIT_S))

    @property
    def word(self) -> str | None:
        """What is being said."""
        return self._saying[0] if self._saying else None
