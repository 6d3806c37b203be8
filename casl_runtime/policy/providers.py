"""Where a policy's network runs: onnxruntime's execution providers."""

from __future__ import annotations

import importlib.util
import sys
from contextlib import redirect_stdout
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from casl_runtime.errors import CaslError, explain

if TYPE_CHECKING:  # the command line names the providers, and must start quickly
    import onnx

Provider = Literal["cpu", "cuda", "tensorrt", "webgpu"]
PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
    "webgpu": "WebGpuExecutionProvider",
}
GPU_SWAP = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu"
WEBGPU_PLUGIN = "onnxruntime_ep_webgpu"
ERRORS, FATAL_ONLY = 3, 4  # onnxruntime's levels of severity, below which it logs nothing


def is_installed(provider: str) -> bool:
    import onnxruntime

    if provider == "webgpu":
        return importlib.util.find_spec(WEBGPU_PLUGIN) is not None
    return PROVIDERS[provider] in onnxruntime.get_available_providers()


def open_session(model: onnx.ModelProto, provider: Provider) -> Any:
    """Load the model. It is an error if the provider cannot be used, and nothing falls back to the CPU."""
    import onnx
    import onnxruntime

    if provider not in PROVIDERS:
        raise CaslError(f"there is no provider called {provider!r}; use one of: {', '.join(PROVIDERS)}")
    wanted = PROVIDERS[provider]
    if not is_installed(provider):
        fix = "pip install onnxruntime-ep-webgpu" if provider == "webgpu" else GPU_SWAP
        raise CaslError(f"this onnxruntime has no {wanted}; use the cpu provider, or run: {fix}")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # a pool's threads spin, and a network this small is done before they help
    options.log_severity_level = FATAL_ONLY if provider == "cpu" else ERRORS
    # A Jetson's onnxruntime refuses a recent IR version, though the graph uses nothing that came with it.
    model.ir_version = min(model.ir_version, onnx.helper.find_min_ir_version_for(model.opset_import, True))
    with redirect_stdout(sys.stderr):  # where it says why a provider did not start
        try:
            chain = _prepare(provider, options)
            session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=chain)
        except Exception as error:  # onnxruntime's own exceptions share no base class
            if "IR version" in str(error) or "opset" in str(error).lower():
                problem = f"onnxruntime {onnxruntime.__version__} is too old for this policy"
                raise CaslError(f"{problem} ({explain(error)}); install a newer one") from error
            if provider != "cpu":
                raise CaslError(f"{wanted} did not start ({explain(error)}); use the cpu provider") from error
            raise
    if session.get_providers()[0] != wanted:
        raise CaslError(f"{wanted} is installed but did not start; check its GPU libraries, or use the cpu provider")
    session.disable_fallback()
    return session


def _prepare(provider: Provider, options: Any) -> list[str] | None:
    """Load what the provider needs. Returns it with those that take the operators it lacks, unless it is a plug-in."""
    import onnxruntime

    if provider == "webgpu":
        options.add_provider_for_devices([_webgpu_device()], {})
        return None
    if provider != "cpu" and hasattr(onnxruntime, "preload_dlls"):  # it finds a CUDA that came from pip
        onnxruntime.preload_dlls()
    chain = ["tensorrt", "cuda", "cpu"]
    return [PROVIDERS[name] for name in chain[chain.index(provider) :]]


@cache
def _register_webgpu() -> None:
    import onnxruntime

    plugin = importlib.import_module(WEBGPU_PLUGIN)
    onnxruntime.register_execution_provider_library("webgpu", plugin.get_library_path())


def _webgpu_device() -> Any:
    import onnxruntime

    def offered() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == PROVIDERS["webgpu"]]

    if not offered():
        _register_webgpu()
    if not (devices := offered()):
        raise CaslError("it finds no GPU; install libvulkan1 and your GPU's Vulkan driver")
    return devices[0]
