"""Reads Matrix Market files with SciPy's reader, and edge lists with NumPy's. Both stop at what they don't understand
in a line and take the rest for a whole one, so every line is checked first."""

import gzip
import io
import itertools
import os
import re
import zlib
from typing import Any, NoReturn

import numpy
import torch

from warpsmith._engine import InputError, Undecided
from warpsmith.files import UTF16_MARKS
from warpsmith.sparse.matrix import Device, Matrix
from warpsmith.sparse.pattern import MOST_ENTRIES

_INDEX = r"\+?\d+"
_INTEGER = r"[-+]?\d+"
_REAL = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|inf(?:inity)?|nan)"
_FIELDS = {"real": _REAL, "double": _REAL, "integer": _INTEGER, "unsigned-integer": _INDEX, "pattern": ""}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")
_WEIGHT_NAME = re.compile(r"w|wt|.*(weight|val|score|rating|cost|dist|length|count).*")
_TARGET_NAME = re.compile(r"target|dest|dst|tgt|^to($|[ _]|node)|^col|^[vj]$|2$")
# What a row or a column takes on the way to a result, whether or not it has an entry.
_BYTES_OF_LINE = 256
_DATA_LINE = re.compile(r"^[^\n]", re.MULTILINE)


def read(
    path: str | os.PathLike[str],
    *,
    undirected: bool = False,
    device: Device | None = None,
    dtype: torch.dtype = torch.float32,
) -> Matrix:
    """A Matrix Market file or an edge list, with or without gzip. Entries at one place are added up. An edge `u v` is
    the entry in row u and column v, counted from 0; with `undirected`, also the one in row v and column u."""
    try:
        import scipy.sparse
    except ImportError as error:
        raise Undecided("reading a matrix needs SciPy: pip install 'warpsmith[sparse]'") from error
    file = _File(os.fspath(path))
    is_market = "%matrixmarket" in file.text or ".mtx" in os.path.basename(file.name).lower()
    if is_market and undirected:
        file.refuse("only an edge list can be read as undirected; a Matrix Market file says its own symmetry")
    shape, rows, columns, values = _market(file) if is_market else _edges(file, undirected)
    source = scipy.sparse.coo_array((values, (rows, columns)), shape).tocsr()
    largest = numpy.abs(source.data[numpy.isfinite(source.data)]).max(initial=0)
    if dtype.is_floating_point and largest > torch.finfo(dtype).max:
        file.refuse(f"it holds {largest:g}, which is too large for {str(dtype).removeprefix('torch.')}")
    return Matrix(source, device=device, dtype=dtype)


Entries = tuple[tuple[int, int], Any, Any, Any]


class _File:
    """Text in lower case with plain line ends. Changes keep every line in its place, so that errors can name it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        try:
            with open(name, "rb") as raw:
                stream: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
                data = bytearray()
                while piece := stream.read(1 << 24):
                    data += piece
                    if 8 * len(data) > self.memory:
                        self.refuse("it is too large for this machine's memory")
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"can't read {name}: {getattr(error, 'strerror', None) or error}") from error
        encoding = "utf-16" if data.startswith(UTF16_MARKS) else "utf-8-sig"
        text = data.decode(encoding, "replace").lower().replace("\r\n", "\n").replace("\r", "\n")
        self.text = text.replace("\xa0", " ").replace("\u2212", "-").rstrip("\x1a") + "\n"

    def refuse(self, message: str, at: int | None = None) -> NoReturn:
        line = "" if at is None else f":{self.text.count(chr(10), 0, at) + 1}"
        raise InputError(f"{self.name}{line}: {message}")

    def blank(self, pattern: str) -> None:
        self.text = re.sub(pattern, "", self.text, flags=re.MULTILINE)

    def take_line(self) -> tuple[str, int]:
        """Blanks the first line that is not empty, and gives it with its place."""
        found = re.search(r"\S[^\n]*", self.text)
        if found is None:
            return "", len(self.text) - 1
        self.text = self.text[: found.start()] + self.text[found.end() :]
        return found[0].rstrip(), found.start()

    def require_lines(self, fields: list[str], what: str) -> int:
        """Checks each line that is not empty, and counts them."""
        line = "[ \t]+".join(fields)
        if wrong := re.search(rf"^(?!(?:{line})[ \t]*$)[^\n]+", self.text, re.MULTILINE | re.ASCII):
            self.refuse(f"expected {what}, not {wrong[0][:60]!r}", wrong.start())
        return sum(1 for _ in _DATA_LINE.finditer(self.text))

    def refuse_entry(self, number: int, message: str) -> NoReturn:
        self.refuse(message, next(itertools.islice(_DATA_LINE.finditer(self.text), number, None)).start())

    def require_room(self, rows: int, columns: int, entries: int, at: int | None) -> None:
        if max(rows, columns, entries) > MOST_ENTRIES:
            self.refuse(
                f"{rows} x {columns} with {entries} entries is too large; each may be {MOST_ENTRIES} at most", at
            )
        if _BYTES_OF_LINE * (max(rows, columns) - entries) > self.memory:
            self.refuse(f"a matrix of {rows} x {columns} is too large for this machine's memory", at)

    def numbers(self) -> str:
        """The checked lines as the libraries spell numbers."""
        return re.sub(r"\n{2,}", "\n", self.text).lstrip("\n").replace("d", "e").replace("+", "")


def _banner(file: _File) -> list[str]:
    line, at = file.take_line()
    words = line.split()
    if len(words) != 5 or words[0] != "%%matrixmarket":
        file.refuse("expected a banner like '%%MatrixMarket matrix coordinate real general'", at)
    if words[3] == "complex":
        file.refuse("the matrix is complex, and only real, integer and pattern matrices are read", at)
    for word, known in zip(words[1:], (["matrix"], ["coordinate", "array"], _FIELDS, _SYMMETRIES), strict=True):
        if word not in known:
            file.refuse(f"the banner has {word[:40]!r} where it should have {' or '.join(known)}", at)
    if words[2:4] == ["array", "pattern"]:
        file.refuse("an array can't be a pattern", at)
    return words[2:]


def _market(file: _File) -> Entries:
    import scipy.io

    layout, field, symmetry = _banner(file)
    file.blank(r"^[ \t]+|%.*")
    line, at = file.take_line()
    names = ["rows", "columns"] + ["entries"] * (layout == "coordinate")
    if not re.fullmatch(r"\s+".join([r"\d{1,30}"] * len(names)), line, re.ASCII):
        file.refuse(f"expected the numbers of {', '.join(names[:-1])} and {names[-1]}, not {line[:60]!r}", at)
    rows, columns, *stated = map(int, line.split())
    if symmetry != "general" and rows != columns:
        file.refuse(f"a {symmetry} matrix is square, not {rows} x {columns}", at)
    in_array = {"general": rows * columns, "skew-symmetric": rows * (rows - 1) // 2}.get(
        symmetry, rows * (rows + 1) // 2
    )
    expected = stated[0] if stated else in_array

    value = [] if field == "pattern" else [_FIELDS[field]]
    words = ["a row and a column"] * len(stated) + ["an integer" if "integer" in field else "a number"] * len(value)
    count = file.require_lines([_INDEX] * 2 * len(stated) + value, ", then ".join(words))
    if count > expected:
        file.refuse_entry(expected, f"this is entry {expected + 1} of {count}, but the header gives {expected}")
    if count < expected:
        file.refuse(f"the header gives {expected} entries, but the file has {count}", at)
    file.require_room(rows, columns, count, at)
    if count == 0:
        return (rows, columns), *(numpy.zeros(0, kind) for kind in (int, int, float))  # type: ignore[return-value]

    # Mirrored entries would lose their lines, so a list is read as it stands.
    head = (
        f"%%MatrixMarket matrix {layout} {'real' if value else 'pattern'} {'general' if stated else symmetry}\n{line}\n"
    )
    try:
        found = scipy.io.mmread(io.BytesIO((head + file.numbers()).encode()), spmatrix=False)
    except (ValueError, OverflowError) as error:
        if not (place := re.match(r"Line (\d+): (.*)", str(error))):
            file.refuse(str(error))
        cause = f"an index is outside the {rows} x {columns} matrix, which counts from 1" if stated else place[2]
        file.refuse_entry(int(place[1]) - 3, cause)
    if not stated:
        return (rows, columns), *numpy.nonzero(found), found[found != 0]  # type: ignore[return-value]
    entries = found.row, found.col, found.data.astype(float)
    if symmetry == "general":
        return (rows, columns), *entries
    _require_one_triangle(file, symmetry, *entries)
    return (rows, columns), *_mirrored(*entries, sign=-1 if symmetry == "skew-symmetric" else 1)


def _require_one_triangle(file: _File, symmetry: str, rows: Any, columns: Any, values: Any) -> None:
    if symmetry == "skew-symmetric" and len(wrong := numpy.flatnonzero((rows == columns) & (values != 0))) > 0:
        file.refuse_entry(int(wrong[0]), "a skew-symmetric matrix has only zeros on its diagonal")
    places = numpy.maximum(rows, columns).astype(numpy.int64) << 32 | numpy.minimum(rows, columns)
    above = numpy.flatnonzero(rows < columns)
    if len(above) > 0 and len(wrong := above[numpy.isin(places[above], places[rows > columns])]) > 0:
        file.refuse_entry(
            int(wrong[0]), f"this entry's mirror image is listed too, but a {symmetry} matrix lists only one"
        )


def _mirrored(rows: Any, columns: Any, values: Any, sign: int = 1) -> tuple[Any, Any, Any]:
    off = rows != columns
    return numpy.append(rows, columns[off]), numpy.append(columns, rows[off]), numpy.append(values, sign * values[off])


def _edges(file: _File, undirected: bool) -> Entries:
    # A spreadsheet's error, such as #DIV/0!, is no comment.
    file.blank(r"^[ \t,;\"]*(?:(?!#n/a|#[a-z/0]+[!?])[#%].*|sep=.)?$|^[ \t]+")
    first = re.search(r"[^\n]+", file.text)
    if first is None:
        file.refuse("it is neither a Matrix Market file nor a list of edges: it is empty")
    # Splitting at one mark keeps a decimal comma or an empty field from passing for the end of a field.
    separator = next((mark for mark in "\t;,|" if mark in first[0]), None)
    cells = [cell.strip(" \"'") for cell in first[0].rstrip(" \t;,|").split(separator)]
    if any(re.fullmatch(_REAL, word) for cell in cells for word in cell.split()[:1]):
        order = list(range(min(max(len(" ".join(cells).split()), 2), 3)))
    else:
        order = _columns_named(file, cells)
    mark = "[ \t]+" if separator in (None, "\t") else rf" *{re.escape(separator)} *"
    what = "two nodes counted from 0" + ", and a weight" * (len(order) == 3)
    count = file.require_lines([mark.join([f'"?{_REAL}"?'] * len(order)) + "[ \t;,|]*"], what)
    if count == 0:
        file.refuse("it is neither a Matrix Market file nor a list of edges: it has no line of two nodes")
    table = numpy.loadtxt(io.StringIO(re.sub(r"[;,|\"]", " ", file.numbers())), ndmin=2)[:, order]
    ends = table[:, :2]
    if len(wrong := numpy.argwhere(~(ends >= 0) | (ends != ends.round()))) > 0:
        file.refuse_entry(int(wrong[0, 0]), f"a node is a whole number from 0, not {ends[tuple(wrong[0])]:g}")
    nodes = ends.max() + 1
    if nodes > MOST_ENTRIES or _BYTES_OF_LINE * (nodes - count) > file.memory:
        advice = "number the nodes from 0 with no gaps"
        file.refuse_entry(int(ends.argmax()) // 2, f"node {nodes - 1:.0f} makes the matrix too large; {advice}")
    entries = ends[:, 0].astype(int), ends[:, 1].astype(int), table[:, 2] if len(order) == 3 else numpy.ones(count)
    rows, columns, values = _mirrored(*entries) if undirected else entries
    return (int(nodes), int(nodes)), rows, columns, values


def _columns_named(file: _File, names: list[str]) -> list[int]:
    """Takes the header, and gives the columns of the source, the target and any weight."""
    _, at = file.take_line()
    if len(names) == 1:
        names = names[0].split()
    weights = [n for n, name in enumerate(names) if _WEIGHT_NAME.fullmatch(name)][-1:] if len(names) == 3 else []
    ends = [n for n in range(len(names)) if n not in weights]
    if len(ends) != 2 or any(names[n] in ("", "index", "unnamed: 0") for n in ends):
        shown = ", ".join(names)[:80]
        file.refuse(f"an edge list has two columns of nodes, and at most one more named 'weight', not {shown!r}", at)
    if _TARGET_NAME.search(names[ends[0]]) and not _TARGET_NAME.search(names[ends[1]]):
        ends.reverse()
    return ends + weights
