"""The files and variables that a problem reads: it must get today's, and a kept verdict holds only for those."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import site
import sys
import tempfile
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from warpsmith.files import sha256_of


class _Import(NamedTuple):
    path: str
    digest: str
    is_beside: bool


# The folders of earlier problems that were put on the module path, and the user's modules that problems imported.
_folders: list[str] = []
_imported: dict[str, _Import] = {}
_watches: list[dict[str, str]] = []
# Before the name of an environment variable, among the paths that were read.
_VARIABLE = "env://"


def _digest_of_text(text: str | None) -> str:
    return "" if text is None else hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def digest_of(path: str) -> str:
    """Of a file's content or the names in a folder. Empty for one that can't be read."""
    try:
        if os.path.isfile(path):
            return sha256_of(path)[:32]
        return _digest_of_text("/".join(sorted(set(os.listdir(path)) - {"__pycache__"})))
    except OSError:
        return ""


def _file_of(module: Any) -> str:
    file = vars(module).get("__file__") if isinstance(module, types.ModuleType) else None
    return os.path.abspath(file) if isinstance(file, str) else ""


@functools.cache
def _installed() -> tuple[str, ...]:
    folders = (os.path.dirname(os.__file__), os.path.dirname(os.path.dirname(__file__)), *site.getsitepackages())
    specs = filter(None, map(importlib.util.find_spec, ("torch", "triton")))
    folders += tuple(folder for spec in specs for folder in spec.submodule_search_locations or ())
    folders += (site.getusersitepackages(), "/proc", "/sys", "/dev")
    return tuple(os.path.join(form(folder), "") for folder in folders for form in (os.path.abspath, os.path.realpath))


def _is_users(path: str) -> bool:
    return bool(path) and not os.path.abspath(path).startswith(_installed())


def _forget_outdated(folder: str) -> None:
    """A module that has changed goes, and so does one that another folder's would hide, with all that may use them."""
    for name, module in list(sys.modules.items()):
        # It was imported while an earlier problem ran, so what it held then is not known.
        if name not in _imported and os.path.dirname(path := _file_of(module)) in _folders and module.__spec__:
            _imported[name] = _Import(path, "", True)
    packages = set()
    for name, (path, digest, is_beside) in _imported.items():
        package = name.partition(".")[0]
        own = os.path.join(folder, package)
        hides = is_beside and not path.startswith(own) and (os.path.isfile(f"{own}.py") or os.path.isdir(own))
        if hides or digest_of(path) != digest:
            packages.add(package)
    for name, known in list(_imported.items()) if packages else ():
        if known.is_beside or name.partition(".")[0] in packages:
            del _imported[name]
            sys.modules.pop(name, None)
            sys.modules.pop(name.partition(".")[0], None)


@contextlib.contextmanager
def modules_beside(origin: str) -> Iterator[None]:
    """As a script can, a problem can import the modules beside it: its own, and as they are now."""
    folder = os.path.dirname(os.path.abspath(origin))
    _forget_outdated(folder)
    if folder in _folders or folder not in sys.path:
        _folders[:] = [folder, *(earlier for earlier in _folders if earlier != folder and earlier in sys.path)]
        sys.path[:] = [*(entry for entry in sys.path if entry not in _folders), *_folders]
    importlib.invalidate_caches()
    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    # Bytecode is taken for fresh after an edit within the same second.
    sys.dont_write_bytecode = True
    try:
        yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        for name in sys.modules.keys() - before:
            module = sys.modules[name]
            if _is_users(path := _file_of(module)) and module.__spec__ and path.endswith(".py"):
                _imported[name] = _Import(path, digest_of(path), path.startswith(os.path.join(folder, "")))


def note_read(path: str) -> None:
    """For a file that native code opens, which Python does not see."""
    if _watches and (path := os.path.abspath(path)) not in _watches[-1]:
        # Noted first, since taking its digest opens it too.
        _watches[-1][path] = ""
        _watches[-1][path] = digest_of(path)


def _is_called_by_user() -> bool:
    frame: types.FrameType | None = sys._getframe()
    while frame and not _is_users(frame.f_globals.get("__file__") or ""):
        frame = None if frame.f_code.co_name == "_find_and_load" else frame.f_back
    return frame is not None


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    is_read = _watches and event in ("open", "os.listdir", "os.scandir")
    if not is_read or not isinstance(arguments[0], str | bytes | os.PathLike | None):
        return
    path = os.path.abspath(os.fsdecode(arguments[0] or "."))
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
    if not writes and _is_users(path) and _is_called_by_user():
        note_read(path)


@functools.cache
def _listen() -> None:
    _installed()  # before the hooks, which it would set off
    sys.addaudithook(_audit)
    look_up = os._Environ.__getitem__

    def noted(environment: Any, name: Any) -> Any:
        if not _watches:
            return look_up(environment, name)
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        # Libraries read many, and some that only a worker has.
        if _is_users(frame.f_globals.get("__file__") or ""):
            _watches[-1].setdefault(_VARIABLE + os.fsdecode(name), _digest_of_text(os.getenv(os.fsdecode(name))))
        return look_up(environment, name)

    os._Environ.__getitem__ = noted  # type: ignore[method-assign]


@contextlib.contextmanager
def watching_reads(problem: str, reads: dict[str, str]) -> Iterator[None]:
    """Puts in `reads` the digest of each file, folder or variable that the user's code reads meanwhile, or fails to.
    Those under the problem's folder are named from there."""
    _listen()
    opened: dict[str, str] = {}
    _watches.append(opened)
    before = set(sys.modules)
    try:
        yield
    finally:
        for name, module in list(sys.modules.items()):
            if name in _imported:
                opened[_imported[name].path] = _imported[name].digest
            elif name not in before and _is_users(path := _file_of(module)):
                note_read(path)
        _watches.pop()
        opened.pop(os.path.abspath(problem), None)
        folder = os.path.join(os.path.dirname(os.path.abspath(problem)), "")
        for path, digest in sorted(opened.items()):
            # A temporary file that has gone again is no input.
            if os.path.exists(path) or path.startswith(folder) or not path.startswith(tempfile.gettempdir()):
                reads["." if path + os.sep == folder else path.removeprefix(folder)] = digest


def reads_hold(problem: str, reads: Mapping[str, str]) -> bool:
    def now(name: str) -> str:
        if name.startswith(_VARIABLE):
            return _digest_of_text(os.getenv(name.removeprefix(_VARIABLE)))
        return digest_of(os.path.join(os.path.dirname(problem), name))

    return all(now(name) == digest for name, digest in reads.items())
