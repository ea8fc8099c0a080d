"""A model that only launches Triton kernels, as Triton's own PTX with launch lines."""

import json
import pickle
import re
import tempfile
from pathlib import Path
from typing import Any, cast

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from warpsmith import _engine
from warpsmith._engine import Error, Limits, Undecided, Unsupported
from warpsmith.devices import open_device
from warpsmith.judging.calling import results_of
from warpsmith.judging.confining import python_command
from warpsmith.judging.sources import run_candidate
from warpsmith.judging.subject import Subject
from warpsmith.problems.state import Model, call_with_state, state_of
from warpsmith.problems.triton_kernels import Launch, adopt_kernels, recording
from warpsmith.simulating.triton_check import TritonLaunch, compile_for
from warpsmith.tensors import DTYPES, torch_device
from warpsmith.user_code import blamed_on

_CLEARS = ("zeros", "zeros_like", "new_zeros")
_ALLOCATES = ("empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", *_CLEARS)
# Debugging information, which is half of the text and names local files.
_DEBUGGING = re.compile(
    r"^\s*(\.loc|\.file|\$L__(tmp|func_)\w+:|// (begin|end) inline asm|//\s*$).*\n|^\s*\.section\s[^}]*}", re.M
)
_MODULE_WIDE = re.compile(r"^(\.version|\.target|\.address_size|\.extern \.shared|\.global ).*\n", re.M)


def _storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


class _Operators(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.cleared: dict[int, torch.Tensor] = {}
        self.others: list[str] = []

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if name in _CLEARS:
            self.cleared[_storage_of(result)] = result
        elif not func.is_view and name not in _ALLOCATES:
            self.others.append(name)
        return result


class Call:
    """One call of a model, watched on meta tensors."""

    def __init__(self, subject: Subject, model: Model) -> None:
        assert subject.tensors is not None
        given = {name: torch.empty_like(tensor, device="meta") for name, tensor in subject.tensors.items()}
        state = {name: given.get(name, torch.empty_like(own, device="meta")) for name, own in state_of(model).items()}
        arguments = subject.convention.arguments_from(given)
        with torch.no_grad(), torch.device("meta"), recording() as self.launches, _Operators() as self._operators:
            result = call_with_state(model, arguments, state)
        self._results = results_of(result)
        self._names = {_storage_of(tensor): f"in{n}" for n, tensor in enumerate(given.values())}
        self._kept, self._lines = given, list[str]()

    def ptx(self, capability: int) -> str:
        """Unsupported if launch lines can't say what the model does."""
        if self._operators.others or not self.launches:
            raise Unsupported(f"it calls {', '.join(self._operators.others[:3]) or 'no Triton kernel'}")
        for n, result in enumerate(self._results):
            whole = result.is_contiguous() and result.nbytes == result.untyped_storage().nbytes()
            if not whole or _storage_of(result) in self._names or _storage_of(result) in self._operators.cleared:
                raise Unsupported("a result is not a fresh, contiguous tensor that its kernels fill")
            self._names[_storage_of(result)] = f"out{n}"
        modules: dict[str, str] = {}  # each kernel's name here, by its PTX
        for launch in self.launches:
            self._add_launch(launch, capability, modules)
        text = "\n".join(self._lines) + "\n"
        for ptx, name in modules.items():
            body = re.sub(r"\b" + re.escape(re.sub(r"__\d+$", "", name)) + r"(?=\(|_param_)", name, ptx)
            text += _MODULE_WIDE.sub(lambda line: "" if line[0] in text else line[0], body)  # noqa: B023
        return re.sub(r"\n\s*\n", "\n", text)

    def _add_launch(self, launch: Launch, capability: int, modules: dict[str, str]) -> None:
        compiled, arguments = compile_for(launch.kernel, capability, (), launch.arguments)
        line = TritonLaunch(compiled, launch.grid, arguments, name_of=self._name_of)
        taken = compiled.name in modules.values()
        entry = modules.setdefault(
            _DEBUGGING.sub("", compiled.asm["ptx"]), compiled.name + (f"__{len(modules)}" if taken else "")
        )
        self._lines.append(line.line(entry, [f"u8[{size}]" if size else "0" for size in line.scratch_bytes().values()]))

    def _name_of(self, name: str, tensor: Any) -> str:
        if not isinstance(tensor, torch.Tensor) or tensor.storage_offset() != 0:
            raise Unsupported(f"the argument {name} is not the start of a tensor")
        if (storage := _storage_of(tensor)) not in self._names:
            self._names[storage] = f"scratch{len(self._lines)}"
            kind = f"{DTYPES[tensor.dtype].name}[{tensor.untyped_storage().nbytes() // tensor.itemsize}]"
            zeroed = " zeroed" if storage in self._operators.cleared else ""
            self._lines.append(f"// scratch: {self._names[storage]} {kind}{zeroed}")
        return self._names[storage]


def tuned_ptx(subject: Subject, model: Model, device: _engine.Device) -> str:
    """On a GPU the model runs once first, so that Triton's autotuner chooses."""
    if not device.simulated:
        assert subject.make_inputs is not None
        with torch.no_grad():
            model(*subject.make_inputs())
    return Call(subject, model).ptx(_engine.card_of(device)[1])


def _sketch(tensor: torch.Tensor) -> torch.Tensor:
    """Only the values of integers matter to a launch."""
    return torch.empty_like(tensor, device="meta") if tensor.is_floating_point() else tensor.cpu()


def candidate_ptx(subject: Subject, text: str, files: dict[str, bytes], device: _engine.Device) -> str:
    """A Python candidate's kernels. It is not trusted, so it runs in a process that is confined as the judge's are."""
    if subject.tensors is None or subject.make_inputs is None:
        raise Unsupported("a Python candidate has a profile only if its problem is PyTorch code")
    tensors = {name: torch.empty_like(tensor, device="meta") for name, tensor in subject.tensors.items()}
    inputs = [] if device.simulated else pytree.tree_map_only(torch.Tensor, _sketch, subject.make_inputs())
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        limits, job = Limits(), Path(folder, "job")
        limits.build_folder = folder
        job.write_bytes(pickle.dumps((subject.convention, tensors, inputs, text, files)))
        answer = _engine.run_confined(python_command("judging.triton_lowering", device.name, str(job)), [], limits)
    try:
        ptx, refusal = json.loads(answer or b"")
    except (TypeError, ValueError) as error:
        raise Undecided("the process that reads the candidate's kernels gave no answer") from error
    if refusal:
        raise Unsupported(
            f"only a Python candidate that does nothing but launch Triton kernels has a profile: {refusal}"
        )
    return str(ptx)


def main(device_name: str, job: str) -> None:
    convention, tensors, inputs, text, files = pickle.loads(Path(job).read_bytes())
    try:
        device = open_device(device_name)
        place = torch_device(device)

        def drawn(sketch: torch.Tensor) -> torch.Tensor:
            return torch.rand(sketch.shape, device=place).to(sketch.dtype) if sketch.is_meta else sketch.to(place)

        subject = Subject(
            cast(Any, None), "", convention, None, tensors, lambda: pytree.tree_map_only(torch.Tensor, drawn, inputs)
        )
        with blamed_on("candidate.py", "the call"):
            file = run_candidate("candidate.py", text, files)
            if not adopt_kernels(file):
                raise Unsupported("it has no Triton kernel")
            with place:
                model = file.ModelNew(*convention.init_arguments)
            found = tuned_ptx(subject, model, device), ""
    except Error as error:
        found = "", str(error)
    _engine.tell_parent(json.dumps(found))
