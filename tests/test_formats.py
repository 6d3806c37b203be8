"""What users stored with each released format still opens, whole. The files in formats/ are never made again."""

import pytest

import kit
from casl_runtime import sim
from casl_runtime.api import Policy, Verification
from casl_runtime.policy import contract
from casl_runtime.runs import run_header

FORMATS = kit.ROOT / "tests/formats"
stored = pytest.mark.parametrize("folder", sorted(FORMATS.glob("*/*/")), ids=lambda path: "-".join(path.parts[-2:]))


@pytest.mark.training
def test_every_format_version_has_its_files():
    from casl_training import progress

    newest = max(contract.FORMAT_VERSION, progress.FORMAT_VERSION, run_header.FORMAT_VERSION)
    assert sorted(int(folder.name) for folder in FORMATS.iterdir()) == list(range(1, newest + 1))


@stored
def test_a_stored_policy_still_makes_the_steps_of_its_stored_recording(folder):
    verification = Verification(Policy(folder), folder / "recording.mcap", tolerance=1e-4)
    assert len(list(verification)) > 1
    assert (verification.result()["ok"], verification.result()["lost"]) == (True, [])


@stored
@pytest.mark.training
def test_a_stored_checkpoint_is_still_the_network_of_its_policy_and_trains_on(folder):
    import torch

    from casl_training import checkpoint, export
    from casl_training.settings import MachineSettings
    from casl_training.train import start

    saved = checkpoint.Checkpoint.read(folder)
    settings = saved.progress.settings
    assert export.disagreement(saved.network(), Policy(folder), sim.make(settings.task), 30) < 1e-4
    longer = settings.model_copy(update={"steps": 2 * saved.progress.steps})
    with start(longer, MachineSettings(device="cpu", workers=0), saved) as run:
        moments = [
            value for each in run.learner.optimisers for state in each.state.values() for value in state.values()
        ]
        kept = [tensor for name, tensor in saved.tensors.items() if name.startswith("optimiser/")]
        assert sorted(map(torch.norm, moments)) == sorted(map(torch.norm, kept))
        run.advance()
    assert run.steps > saved.progress.steps
