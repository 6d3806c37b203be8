"""`casl inspect`: describes a policy, a bag or a video file."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from casl_runtime.cli.arguments import InspectArguments
from casl_runtime.errors import CaslError
from casl_runtime.policy.file import PolicyFile, bundled_names


def main(arguments: InspectArguments) -> dict[str, Any]:
    path = Path(arguments.target).expanduser()
    is_bundled = arguments.target in bundled_names() and not path.exists()
    if is_bundled or path.suffix == ".onnx" or (path / "policy.onnx").exists():
        file = PolicyFile.read(arguments.target)
        facts = {"path": str(file.path), "bytes": file.path.stat().st_size, "sha256": file.sha256}
        return facts | file.contract.model_dump(mode="json")
    if not path.exists():
        bundled = ", ".join(bundled_names())
        raise CaslError(f"there is no policy or recording at {path}; the bundled policies are: {bundled}")
    from casl_runtime.sources.recording import Recording  # the bag readers, which a policy does not need

    return Recording(path).describe()
