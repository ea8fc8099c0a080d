"""The MCP server. Each tool runs one command in this process, which keeps PyTorch and the GPU's context warm."""

import contextlib
import io
import json
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import typer
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from warpsmith.cli import application
from warpsmith.judging.entry import Shapes

Device = Literal["auto", "cuda", "vulkan", "sim"]
Found = dict[str, Any]

server = MCPServer(
    "warpsmith",
    instructions=Path(__file__).with_name("guide.md").read_text(encoding="utf-8"),
    log_level="WARNING",
)
# Commands share standard output, and two at once would spoil each other's times.
_one_at_a_time = threading.Lock()


def _command(name: str, positional: Sequence[str | None], **options: Any) -> Found:
    """An option that is None is left out, a bool is a flag, and a list repeats it. No value is read as an option."""
    words = [name, "--json"]
    for key, given in options.items():
        flag = "--" + key.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if value is not None and value is not False:
                words.append(flag if value is True else f"{flag}={value}")
    words += ["--", *(word for word in positional if word is not None)]
    with _one_at_a_time, contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            typer.main.get_command(application()).main(words, "warpsmith", standalone_mode=False)
        except Exception as error:
            raise ToolError(getattr(error, "format_message", error.__str__)()) from error
    found: Found = json.loads(printed.getvalue())
    if "error" in found:
        raise ToolError(found["error"])
    return found


@server.tool()
def explain(
    problem: str, show: list[Literal["graph", "schedule", "cuda", "ptx"]] | None = None, sizes: list[str] | None = None
) -> Found:
    """Shows how the compiler cuts a problem file into kernels, its roofline, and any of its forms. Nothing runs.

    `sizes` gives a graph's symbolic sizes, like ["n=256"].
    """
    return _command("explain", [problem], show=show, size=sizes)


@server.tool()
def optimize(
    problem: str,
    run: str | None = None,
    output: str | None = None,
    budget_seconds: float | None = None,
    baselines: bool = False,
    objective: Literal["time", "energy"] | None = None,
    sizes: list[str] | None = None,
    device: Device = "auto",
) -> Found:
    """Compiles, verifies and times a problem, and exports it to the folder `output`.

    With `run`, a file, it begins a search there from the compiler's best, or judges all that the run has been told.
    The result is then the fastest node. `baselines` times eager PyTorch and torch.compile too.
    """
    return _command(
        "optimize",
        [problem],
        run=run,
        output=output,
        budget=budget_seconds,
        no_baselines=not baselines,
        objective=objective,
        size=sizes,
        device=device,
    )


@server.tool()
def check(
    kernel: str, inputs: list[str] | None = None, outputs: list[str] | None = None, sample_blocks: int = 0
) -> Found:
    """Finds races, deadlocks and bad accesses in a .cu or .ptx file with launch lines, on the simulator.

    Tensors are given like "f32[8, 100]". With `sample_blocks`, only about so many blocks of a large grid run.
    """
    return _command("check", [kernel], input=inputs, output=outputs, sample_blocks=sample_blocks)


@server.tool()
def judge(problem: str, candidate: str, shapes: Shapes = "any", quick: bool = False, device: Device = "auto") -> Found:
    """Gives the verdict on a candidate file (.cu, .ptx, .py with ModelNew, or a schedule), and its time on a GPU."""
    return _command("judge", [problem, candidate], shapes=shapes, quick=quick, device=device)


@server.tool()
def profile(
    problem: str, candidate: str | None = None, sizes: list[str] | None = None, device: Device = "auto"
) -> Found:
    """Finds what keeps a candidate, or the compiler's kernels, from the roofline: evidence, source line and remedy."""
    return _command("profile", [problem, candidate], size=sizes, device=device)


@server.tool()
def find_skills(words: str = "", most: int = 5) -> Found:
    """Finds optimisations that have paid before, by words such as a profile's findings. With no words, lists all."""
    return _command("skills", [words], most=most)


@server.tool()
def ask(run: str, count: int = 1, rules: bool = True) -> Found:
    """Gives the run's next asks, each with a prompt: the code to go on from, its verdict, profile and skills.

    `rules` adds the forms of an answer and the manuals, which are needed once.
    """
    return _command("ask", [run], count=count, no_rules=not rules)


@server.tool()
def tell(
    run: str,
    file: str | None = None,
    text: str | None = None,
    ask: int | None = None,
    parent: int | None = None,
    note: str = "",
    skill: str = "",
    by: str = "agent",
) -> Found:
    """Adds a candidate to a run, from a `file` or as `text`. It answers an `ask`, or goes on from a `parent` node.

    `note` says what changed, and `skill` names the idea. Nothing is judged until `optimize` is called with the run.
    """
    if (file is None) == (text is None):
        raise ToolError("give either a file or a text")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="replace", suffix=".txt") as answer:
        print(text or "", end="", file=answer, flush=True)
        return _command("tell", [run, file or answer.name], ask=ask, parent=parent, note=note, skill=skill, by=by)


@server.tool()
def tree(run: str, node: int | None = None) -> Found:
    """Lists a run's nodes and how each fared, or gives one node's code, verdict and profile."""
    return _command("tree", [run], node=node)
