"""casl-train paper: rerun one of the CASL paper's experiments. Importing this does not load torch."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import tyro

from casl_runtime import console
from casl_runtime.errors import CaslError
from casl_runtime.files import replacing


@dataclass
class Paper:
    """Rerun an experiment of the CASL paper over seeds, and write DIR/NAME.png and DIR/NAME.json.

    Runs that DIR already holds are kept, so an experiment that was stopped carries on.
    """

    experiment: tyro.conf.Positional[
        Literal["door", "transfer", "mining", "attention", "options", "a2oc", "original", "listening"]
    ]
    """door, transfer and mining: learning curves. attention: attention and gates on mining. options: their use against
    their cost. a2oc and original: mining with the paper's learner, and with its network too. listening: audio
    attention in an Atari game."""
    out: Path = Path("runs/paper")
    seeds: int = 5
    steps: tyro.conf.DisallowNone[int | None] = None
    """For each run, in place of the experiment's own budget."""
    jobs: tyro.conf.DisallowNone[int | None] = None
    """Runs at a time. By default, one for each core."""
    policy: str = "amidar"
    """The one that `listening` plays."""
    json: console.Flag = False
    """Print the result as one JSON object."""

    def run(self) -> dict[str, Any]:
        if any(count is not None and count < 1 for count in (self.seeds, self.steps, self.jobs)):
            raise CaslError("--seeds, --steps and --jobs must be 1 or more")
        from casl_training.paper import attending, learning
        from casl_training.paper.runs import Laboratory

        self.out.mkdir(parents=True, exist_ok=True)
        lab = Laboratory(self.out, self.seeds, self.jobs or -1, self.steps)
        if self.experiment == "listening":
            result = attending.listening(lab, self.policy)
        else:
            result = getattr(attending if self.experiment == "attention" else learning, self.experiment)(lab)
        with replacing(self.out / f"{self.experiment}.json") as draft:
            draft.write_text(json.dumps(result, indent=2))
        return result | {"figure": str(self.out / f"{self.experiment}.png")}
