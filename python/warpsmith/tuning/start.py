"""What a search or a profile starts from: the compiler's best kernels for a problem file, or Triton's own."""

import functools
from collections.abc import Callable
from dataclasses import replace

from warpsmith import _engine
from warpsmith._engine import Device, InputError, Proposal, Unsupported
from warpsmith.devices import is_vulkan
from warpsmith.files import read_text
from warpsmith.judging.subject import graph_subject, load_subject
from warpsmith.judging.triton_lowering import Call, tuned_ptx
from warpsmith.problems.loading import load_problem
from warpsmith.problems.problem import Problem
from warpsmith.problems.reads import watching_reads
from warpsmith.tensors import torch_device
from warpsmith.tuning.optimizing import Settings, optimize_problem
from warpsmith.tuning.result import Result
from warpsmith.user_code import blamed_on

Progress = Callable[[str], None]


class Start:
    """A problem file as the judge and the compiler see it. The compiler can't see one that launches Triton kernels."""

    def __init__(self, path: str, device: Device, sizes: dict[str, int]) -> None:
        self.path, self.device = path, device
        self.source = read_text(path) if path.lower().endswith(".py") else ""
        self.compiled: Result | None = None
        self.problem: Problem | None = None
        self.reads: dict[str, str] = {}
        if path.lower().endswith((".py", ".pt2")):
            if sizes:
                raise InputError(f"{path} has no symbolic size {min(sizes)}: its shapes are those of its inputs")
            with watching_reads(path, self.reads):
                self.subject = load_subject(path, device)
        else:
            self.problem = load_problem(path, torch_device(device)).at_sizes(sizes)
            self.subject = graph_subject(path, self.problem.graph, device)

    @functools.cached_property
    def is_triton(self) -> bool:
        if not self.subject.has_triton or self.subject.model is None:
            return False
        with blamed_on(self.path, "running the model"):
            return bool(Call(self.subject, self.subject.model).launches)

    def whole_problem(self) -> Problem:
        self.problem = self.problem or load_problem(self.path, torch_device(self.device))
        self.problem = replace(self.problem, asked_device=self.device.name)
        self.problem.require_whole("this needs a whole problem")
        if self.problem.varying is not None:
            notes = [*self.problem.notes, "a search is for the example's sizes alone"]
            self.problem = replace(self.problem, varying=None, notes=notes)
        return self.problem

    def root(self, progress: Progress, verified: bool = True) -> Proposal:
        if self.is_triton:
            assert self.subject.model is not None
            if is_vulkan(self.device.name):
                raise Unsupported(f"{self.path} launches Triton kernels, which a Vulkan device can't run")
            progress("compiling with Triton")
            try:
                return Proposal("triton", "ptx", tuned_ptx(self.subject, self.subject.model, self.device), [])
            except Unsupported:
                return Proposal("triton", "python", f"{self.source}\n\nModelNew = Model\n", [])
        if not self.device.is_timed and not verified:
            schedule = _engine.explain(self.whole_problem().graph, self.device)["schedule"]
            return Proposal("compiler", "schedule", schedule, [])
        self.compiled = optimize_problem(self.whole_problem(), Settings(baselines=False, progress=progress))
        _engine.require_accepted(self.compiled.verdict, "searched from")
        plans = [region["plan"] for region in self.compiled.to_dict()["regions"]]
        return Proposal("compiler", "schedule", self.compiled.schedule, plans)
