"""Reads and writes whole files, with errors that name them. It does not import PyTorch."""

import codecs
import contextlib
import hashlib
import os

from warpsmith._engine import InputError, Undecided, cache_directory

# The form of a candidate, by its file's suffix. Any other file is a schedule.
FORMS = {".py": "python", ".cu": "cuda", ".ptx": "ptx", ".glsl": "glsl", ".comp": "glsl"}
SUFFIXES = {form: suffix for suffix, form in FORMS.items()} | {"schedule": ".txt"}
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_LARGEST_TEXT = 16 << 20

FilePath = str | os.PathLike[str]


def read_bytes(path: FilePath, most: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(most)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from error


def start_of(path: FilePath, count: int) -> bytes:
    """Empty for a file that can't be read."""
    try:
        return read_bytes(path, count)
    except InputError:
        return b""


def read_source(path: str) -> bytes:
    """For a parser that itself says where a byte is wrong."""
    data = read_bytes(path, _LARGEST_TEXT + 1)
    if len(data) > _LARGEST_TEXT:
        raise InputError(f"{path} is larger than the limit of {_LARGEST_TEXT >> 20} MiB")
    if data.startswith(UTF16_MARKS):
        raise InputError(f"{path}: the file is UTF-16; save it as UTF-8")
    return data


def read_text(path: str) -> str:
    if b"\0" in (data := read_source(path)):
        raise InputError(f"{path} is not UTF-8 text")
    return data.decode("utf-8-sig", "replace")


def sha256_of(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def in_cache(folder: str, identity: str, suffix: str) -> str:
    """A path that the same identity finds again."""
    return os.path.join(cache_directory(), folder, hashlib.sha256(identity.encode()).hexdigest()[:16] + suffix)


def write_whole(path: FilePath, content: bytes) -> None:
    """A failure leaves the file that was there."""
    in_place = os.path.exists(path) and not os.path.isfile(path)
    partial = path if in_place else f"{os.path.realpath(path)}.{os.getpid()}.partial"
    try:
        os.makedirs(os.path.dirname(partial) or ".", exist_ok=True)
        with open(partial, "wb") as file:
            file.write(content)
        if not in_place:
            os.replace(partial, os.path.realpath(path))
    except OSError as error:
        if not in_place:
            with contextlib.suppress(OSError):
                os.remove(partial)
        raise Undecided(f"can't write {path}: {error.strerror}") from error
