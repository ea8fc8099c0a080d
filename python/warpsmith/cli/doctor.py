import shutil
from typing import Any

from warpsmith import _engine
from warpsmith.cli import shared
from warpsmith.cli.shared import JsonOption, Status
from warpsmith.devices import open_device


@shared.command
def doctor(as_json: JsonOption = False) -> Status:
    """Show what this machine has, what it lacks, and how to get that.

    The exit status is 3 if something that the main job needs is missing.
    """
    # This makes the NVRTC that came with PyTorch known to the engine.
    open_device("sim")
    components = [_pytorch(), *_engine.examine_machine(), _confinement(), _nvcc(), _vulkan()]
    ready = all(component["found"] or not component["required"] for component in components)
    rows = []
    for component in components:
        state = "ok" if component["found"] else "MISSING" if component["required"] else "absent"
        rows.append((component["name"], state, component["detail"]))
        if component["remedy"]:
            rows.append(("", "", f"to get it: {component['remedy']}"))
    shared.show_result(as_json, {"ready": ready, "components": components}, shared.table(rows))
    return Status.DONE if ready else Status.UNDECIDED


def _component(name: str, required: bool, detail: str, remedy: str = "") -> dict[str, Any]:
    return {"name": name, "found": not remedy, "required": required, "detail": detail, "remedy": remedy}


def _pytorch() -> dict[str, Any]:
    try:
        import torch
    except Exception as error:
        return _component("pytorch", True, f"it can't be imported: {error}", "pip install 'torch>=2.11,<2.17'")
    version = f"{torch.__version__}, " + (f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA")
    if _engine.has_gpu() and not torch.cuda.is_available():
        remedy = "install a PyTorch for this driver's CUDA (pytorch.org/get-started), or use --device sim"
        return _component("pytorch", True, f"{version}, can't use the GPU", remedy)
    return _component("pytorch", True, version)


def _confinement() -> dict[str, Any]:
    remedy = "allow unprivileged user namespaces, or use Linux 6.2 or later with Landlock"
    try:
        mechanism = _engine.confinement_mechanisms()[0]
    except _engine.Error as error:
        return _component("confinement", False, str(error), remedy)
    return _component("confinement", False, mechanism, "unset WARPSMITH_CONFINEMENT" if mechanism == "none" else "")


def _vulkan() -> dict[str, Any]:
    try:
        return _component("vulkan", False, "; ".join(_engine.describe_vulkan_devices()))
    except _engine.Error as error:
        return _component("vulkan", False, str(error), "install a driver for Vulkan 1.3, such as mesa-vulkan-drivers")


def _nvcc() -> dict[str, Any]:
    if path := shutil.which("nvcc"):
        return _component("nvcc", False, path)
    return _component("nvcc", False, "only an export's C launcher needs it", "install the CUDA toolkit")
