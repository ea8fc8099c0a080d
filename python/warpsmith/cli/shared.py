"""What all commands share: options, the two output streams, errors and exit statuses."""

import contextlib
import enum
import functools
import json
import os
import shutil
import sys
import time
import warnings
from collections.abc import Callable
from typing import Annotated, Any, ParamSpec, TextIO

import typer

from warpsmith._engine import Error, InputError, InternalError, Undecided
from warpsmith.display import table as table
from warpsmith.display import time_text as time_text
from warpsmith.judging.entry import Shapes

Parameters = ParamSpec("Parameters")


class Status(enum.IntEnum):
    DONE = 0
    REJECTED = 1
    BAD_INPUT = 2
    UNDECIDED = 3

    @staticmethod
    def of_outcome(outcome: str) -> "Status":
        return {"accepted": Status.DONE, "rejected": Status.REJECTED}.get(outcome, Status.UNDECIDED)


class DeviceName(str, enum.Enum):
    AUTO = "auto"
    CUDA = "cuda"
    SIM = "sim"


class AnyDeviceName(str, enum.Enum):
    AUTO = "auto"
    CUDA = "cuda"
    VULKAN = "vulkan"
    SIM = "sim"


def seconds(given: str | float) -> float:
    """A parser for an option that is a length of time, such as 90, 60s, 2m or 1h."""
    units = {"ms": 1e-3, "s": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "": 1.0}
    text = str(given).strip()
    number = text.rstrip("hims")
    with contextlib.suppress(ValueError, KeyError):
        if (value := float(number) * units[text[len(number) :]]) >= 0:
            return value
    raise typer.BadParameter(f"{text!r} is not a length of time, such as 60s or 2m")


def time_option(help_text: str) -> Any:
    return typer.Option(parser=seconds, metavar="TIME", help=help_text)


DeviceOption = Annotated[DeviceName, typer.Option("--device", help="auto is the GPU, or else the simulator.")]
AnyDeviceOption = Annotated[AnyDeviceName, typer.Option("--device", help="auto is a CUDA GPU, or else the simulator.")]
SizeOption = Annotated[
    list[str] | None, typer.Option("--size", metavar="NAME=N", help="The value of a graph's symbolic size.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one line of JSON.")]
ExportOption = Annotated[str | None, typer.Option("--output", "-o", metavar="DIR", help="Export to this folder.")]
ShapesOption = Annotated[
    Shapes,
    typer.Option(help="fixed: only the example's shapes. reduced: smaller ones, if those are too large to simulate."),
]
TimeoutOption = Annotated[float, time_option("The longest that one call may take.")]
WorkersOption = Annotated[int | None, typer.Option(help="Processes: by default one a core, and at most 8 a GPU.")]
RayOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")]
StepOption = Annotated[float, time_option("The longest that one step of one job may take.")]
ResultsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[RESULTS]...", help="Files from `bench`, or stores; by default the store."),
]

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        import importlib.metadata

        print("warpsmith", importlib.metadata.version("warpsmith"))
        raise typer.Exit


@app.callback()
def _warpsmith(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Compiles PyTorch functions to verified, tuned CUDA kernels, and judges anyone else's.

    Exit status: 0 done or accepted, 1 rejected or a hazard found, 2 bad input or usage, 3 could not decide.
    """


class _Streams:
    results: TextIO = sys.stdout
    started = 0.0
    has_status_line = False

    @classmethod
    def clear_status_line(cls) -> None:
        if cls.has_status_line:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
            cls.has_status_line = False


def progress(step: str) -> None:
    """Tells standard error what is being done. On a terminal each step takes the place of the last."""
    line = f"[{time.monotonic() - _Streams.started:5.1f} s] {step}"
    if not sys.stderr.isatty():
        print(line, file=sys.stderr, flush=True)
        return
    print(f"\r\033[K{line[: shutil.get_terminal_size().columns - 1]}", end="", file=sys.stderr, flush=True)
    _Streams.has_status_line = True


def show(text: str, end: str = "\n") -> None:
    """Prints a result. While a command runs, `print` goes to standard error, so that users' code can't spoil one."""
    _Streams.clear_status_line()
    try:
        print(text, end=end, file=_Streams.results, flush=True)
    except OSError as error:
        # Or Python would try to write the rest again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _Streams.results.fileno())
        if isinstance(error, BrokenPipeError):
            raise SystemExit(141) from error
        raise Undecided(f"can't write to standard output: {error.strerror}") from error


def show_json(value: Any) -> None:
    show(json.dumps(value))


def show_result(as_json: bool, value: Any, text: str) -> None:
    show(json.dumps(value) if as_json else text)


def report(error: Exception, as_json: bool = False, **fields: Any) -> Status:
    """Prints `error` as one message, and as JSON with `fields` if that is wanted. Gives its exit status."""
    if os.environ.get("WARPSMITH_TRACEBACK"):
        sys.excepthook(type(error), error, error.__traceback__)
    status, message = _classify(error)
    _tell(f"error: {message}")
    if as_json:
        with contextlib.suppress(Undecided):
            show_json({**fields, "error": message, "status": int(status)})
    return status


def _classify(error: Exception) -> tuple[Status, str]:
    if isinstance(error, InputError):
        return Status.BAD_INPUT, str(error)
    if isinstance(error, Undecided | InternalError):
        return Status.UNDECIDED, str(error)
    if isinstance(error, Error):
        return Status.REJECTED, str(error)
    summary = str(error).strip().partition("\n")[0]
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return Status.UNDECIDED, f"out of memory: {summary}"
    if isinstance(error, OSError):
        return Status.UNDECIDED, summary
    return (
        Status.UNDECIDED,
        f"a bug in warpsmith: {type(error).__name__}: {summary} (WARPSMITH_TRACEBACK=1 shows where)",
    )


def _tell(message: str) -> None:
    _Streams.clear_status_line()
    print(f"warpsmith: {message}", file=sys.stderr, flush=True)


def _require_text(argument: Any) -> None:
    """Paths go into verdicts and exports, which are UTF-8."""
    if isinstance(argument, list):
        for item in argument:
            _require_text(item)
    elif isinstance(argument, str) and argument.encode(errors="replace").decode() != argument:
        raise InputError(f"the argument {os.fsencode(argument)!r} is not UTF-8")


def command(function: Callable[Parameters, Status]) -> Callable[Parameters, Status]:
    """Registers a command under its function's name. Its JsonOption, if it has one, is called `as_json`."""

    @functools.wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        _Streams.results, _Streams.started = sys.stdout, time.monotonic()
        with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
            try:
                _require_text(list(kwargs.values()))
                status = function(*args, **kwargs)
            except Exception as error:
                status = report(error, bool(kwargs.get("as_json")))
        _Streams.clear_status_line()
        raise typer.Exit(int(status))

    app.command()(run)
    return function


def sizes(given: list[str] | None) -> dict[str, int]:
    """The values of a SizeOption."""
    values = {}
    for text in given or ():
        name, _, number = text.partition("=")
        if not (number.isascii() and number.isdigit() and len(number) < 19):
            raise InputError(f"--size takes a name and a whole number, like n=256, not {text!r}")
        values[name] = int(number)
    return values
