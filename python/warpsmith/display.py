"""Results as text."""

from collections.abc import Sequence


def table(rows: Sequence[tuple[str, ...]], indent: str = "") -> str:
    """Columns as wide as their cells, apart from each row's last."""
    widths = [max((len(row[n]) for row in rows if n + 1 < len(row)), default=0) for n in range(max(map(len, rows)))]
    return "\n".join((indent + "  ".join(map(str.ljust, row, widths))).rstrip() for row in rows)


def time_text(microseconds: float) -> str:
    return f"{microseconds / 1000:.2f} ms" if microseconds >= 10000 else f"{microseconds:.1f} us"


def printable(text: str) -> str:
    """A candidate's messages must not steer the terminal."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)
