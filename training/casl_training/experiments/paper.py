"""casl-train paper: rerun one of the CASL paper's experiments. Importing this does not load torch."""

from __future__ import annotations

import json
import pkgutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import tyro

from casl_runtime.cli import console
from casl_runtime.errors import CaslError
from casl_runtime.util.files import replacing
from casl_training.settings import SIDE_BY_SIDE, ClusterSettings, MachineSettings

# Each is a function of its name, in this module of the package.
EXPERIMENTS = {
    **dict.fromkeys(("door", "transfer", "mining", "options", "original"), "learning_curves"),
    **dict.fromkeys(("attention", "listening"), "attention_plots"),
    **dict.fromkeys(("goal-search", "repeating", "sounded", "doom"), "memory_tables"),
    "rover": "sensor_faults",
}
if TYPE_CHECKING:
    Experiment = str
else:
    Experiment = Literal[tuple(EXPERIMENTS)]


@dataclass
class Paper:
    """Rerun an experiment over seeds, and write DIR/NAME.png and DIR/NAME.json.

    Runs that DIR already holds are kept, so an experiment that was stopped carries on.
    """

    experiment: tyro.conf.Positional[Experiment]
    """door, transfer and mining: learning curves. options: their use against their cost. original: mining with the
    paper's own network and learner. attention: attention and gates on mining. listening: audio attention in an Atari
    game. goal-search, repeating, sounded and doom: the memories. rover: what attention is worth when sensors fail."""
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
    machine: tyro.conf.DisallowNone[MachineSettings] = SIDE_BY_SIDE
    cluster: tyro.conf.DisallowNone[ClusterSettings] = field(default_factory=ClusterSettings)

    def run(self) -> dict[str, Any]:
        if any(count is not None and count < 1 for count in (self.seeds, self.steps, self.jobs)):
            raise CaslError("--seeds, --steps and --jobs must be 1 or more")
        from casl_training.experiments.study import Study

        self.out.mkdir(parents=True, exist_ok=True)
        study = Study(self.out, self.seeds, self.jobs or -1, self.machine, self.cluster, self.steps)
        name = f"{__package__}.{EXPERIMENTS[self.experiment]}:{self.experiment.replace('-', '_')}"
        experiment = pkgutil.resolve_name(name)
        result = experiment(study, self.policy) if self.experiment == "listening" else experiment(study)
        with replacing(self.out / f"{self.experiment}.json") as draft:
            draft.write_text(json.dumps(result, indent=2))
        return result | {"figure": str(self.out / f"{self.experiment}.png")}
