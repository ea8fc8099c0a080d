"""The judge's job on one solution. It is compiled before it takes a turn at the GPU, and timed with the GPU alone."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any, cast

import torch

from warpsmith import _engine
from warpsmith._engine import CandidateFile, Error, Graph, InputError, Limits, Undecided, Verdict
from warpsmith.files import read_text
from warpsmith.judging import entry
from warpsmith.judging.confining import named_files, python_command
from warpsmith.judging.sources import sources_in, write_sources
from warpsmith.judging.subject import load_subject
from warpsmith.problems.loading import load_problem, load_source
from warpsmith.tuning.profiling import profile
from warpsmith.workers.host import Host
from warpsmith.workers.jobs import Findings, Options

_LONGEST_CALL = 60.0


def judge_solution(problem: str, candidate: str, options: Options, host: Host, findings: Findings) -> None:
    graph = None
    if host.device.is_cuda:
        # The judge takes problems that the compiler can't.
        with contextlib.suppress(Error):
            graph = load_problem(problem, host.torch_device).at_sizes({}).graph
            findings["roofline"] = _engine.roofline_of(graph, host.device)
    try:
        with _built_ahead(candidate, graph, host) as builds:
            share, verdict = host.share_to_verify(graph), None
            if share < 1:
                with contextlib.suppress(Undecided, torch.OutOfMemoryError):
                    verdict = _judge(problem, candidate, options, host, share, builds)
            if verdict is None or _may_lack_memory(verdict):
                verdict = _judge(problem, candidate, options, host, 1.0, builds)
    except InputError:
        findings["blame"] = "candidate" if _loads(problem, host) else "problem"
        raise
    findings |= {"outcome": verdict.outcome, "verdict": json.loads(verdict.to_json())}
    if options.profile and verdict.accepted:
        findings["lost_shares"] = _lost_shares(problem, candidate, host)


def _may_lack_memory(verdict: Verdict) -> bool:
    """Its neighbours may have left too little for the candidate, or for the judge, which then can't decide."""
    diagnosis = json.loads(verdict.to_json())["diagnosis"]
    return verdict.outcome == "undecided" or (not verdict.accepted and "out-of-memory" in diagnosis["symptoms"])


def _lost_shares(problem: str, candidate: str, host: Host) -> list[float]:
    """What can't be profiled loses everything, or it would pay to be so."""
    try:
        with host.turn("profiling"):
            found = json.loads(profile(problem, candidate, device=host.device.name, counters=False).to_json())
    except Error:
        return [1.0]
    return [finding["share"] for finding in found["findings"]]


def _judge(problem: str, candidate: str, options: Options, host: Host, share: float, builds: str | None) -> Verdict:
    def before(gate: str) -> None:
        if gate == "timing" and host.device.is_cuda:
            host.take_turn("timing")
        else:
            host.step("verifying")

    with host.turn("verifying", share):
        try:
            return entry.judge(
                problem,
                candidate,
                device=host.device.name,
                level=options.level,
                shapes=options.shapes,
                require=options.require,
                min_own_share=options.min_own_share,
                baselines=cast(Any, options.baselines),
                # So that a candidate that hangs is rejected before its worker is taken for hung.
                timeout=min(_LONGEST_CALL, options.timeout / 5),
                keep_warm=host.device.simulated,
                build_folder=builds,
                progress=before,
            )
        finally:
            if "compile" in options.baselines:
                torch.compiler.reset()


def _loads(problem: str, host: Host) -> bool:
    try:
        if source := load_source(problem, host.torch_device):
            source.sketch_model()
            source.sketch_inputs()
            if source.declared:
                load_subject(problem, host.device)
        else:
            load_problem(problem)
    except InputError:
        return False
    return True


@contextlib.contextmanager
def _built_ahead(candidate: str, graph: Graph | None, host: Host) -> Iterator[str | None]:
    """Gives the folder of the extensions that it has built, if any."""
    text, suffix = read_text(candidate), os.path.splitext(candidate)[1]
    if not host.device.is_cuda or suffix != ".py" or "cpp_extension" not in text:
        if graph is not None and suffix == ".cu":
            with contextlib.suppress(InputError):
                host.build(_engine.builds_for(CandidateFile(candidate, text), graph, host.device))
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="warpsmith-", ignore_cleanup_errors=True) as folder:
        major, minor = divmod(_engine.card_of(host.device)[1], 10)
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", f"{major}.{minor}")
        limits, name = Limits(), os.path.basename(candidate)
        limits.build_folder = folder
        write_sources(sources_in(folder), named_files(candidate, text) | {name: text.encode()})
        command = python_command("judging.sources", name)
        host.on_idle_cores(lambda: _engine.run_confined(command, ["CUDA_VISIBLE_DEVICES="], limits))
        yield folder
