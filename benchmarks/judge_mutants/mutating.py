"""Every mutant of a CUDA file that one small edit makes."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

# Floats pass through float16, and integers through 8 bits.
_NARROWED = """template <class T> __device__ T narrowed(T v) { return v; }
__device__ inline int narrowed(int v) { return (signed char)v; }
__device__ inline long narrowed(long v) { return (signed char)v; }
__device__ inline float narrowed(float v) {
  asm("{.reg .b16 h; cvt.rn.f16.f32 h, %0; cvt.f32.f16 %0, h;}" : "+f"(v));
  return v;
}
__device__ inline double narrowed(double v) { return narrowed((float)v); }
"""
_INTEGER = r"(?<![\w.])\d+(?![\w.]|-)"
_REAL = r"(?<![\w.])(?:\d+\.\d*(?:e[-+]?\d+)?|\d+e[-+]?\d+)f?"
_STORE = r"(?:(?<=\) )|^ +)(?=\*?\w+\[[^;]*\] [-+]?= |\*\w+ = |ws::store|atomic\w+\()"
_ASSIGNED = r"(?<![<>!=]) = (?!\d+;)([^;,{}]+|\w+\([^;{}]*\));"

Replacement = str | Callable[[re.Match[str]], str]
EDITS: dict[str, list[tuple[str, Replacement]]] = {
    "bounds": [
        (" < ", " <= "),
        (" < ", " + 1 < "),
        (" <= ", " < "),
        (" > ", " >= "),
        (" >= ", " > "),
        (" == ", " != "),
        (" && ", " || "),
        (r" \|\| ", " && "),
        (r"\bif \(", "if (true || "),
    ],
    "signs": [
        (r" \+ ", " - "),
        (" - ", " + "),
        (r" \+= ", " -= "),
        (r"(?<=[( ])-(?=[a-zA-Z(])", ""),
        (r"\bfmaxf\b", "fminf"),
        (r"\bmax\b(?=\()", "min"),
    ],
    "constants": [
        (_INTEGER, lambda found: str(int(found[0]) + 1)),
        (_INTEGER, lambda found: str(int(found[0]) - 1) if found[0] != "0" else "(-1)"),
        (_REAL, r"(\g<0> * 1.01f)"),
        (_REAL, r"(\g<0> * 2)"),
        (_REAL, "0.0f"),
        ("-INFINITY", "0.0f"),
        ("-INFINITY", "-1e4f"),
    ],
    "barriers": [
        (r"__syncthreads\(\)", "(void)0"),
        (r"__syncthreads\(\)", "__syncwarp()"),
        (r"__syncwarp\(\)", "(void)0"),
        (r"(?=\bws::\w*(?:wait|fence|sync|barrier|commit|follow)\w*[<(][^;]*;$)", "if (false) "),
    ],
    "dropped stores": [
        (_STORE, r"\g<0>if (false) "),
        (_STORE, r"\g<0>if (blockIdx.x + 1 < gridDim.x) "),
        (_STORE, r"\g<0>if (threadIdx.x + 1 < blockDim.x) "),
        (_STORE, r"\g<0>if (blockIdx.x != 2 || threadIdx.x != 0) "),
        (r" \+= ", " = "),
    ],
    "narrower types": [
        (_ASSIGNED, r" = narrowed(\1);"),
        (r"(?<=\w\w) \+= ([^;,{}]+);", r" += narrowed(\1);"),
        (r"\breturn ([^;{}]+);", r"return narrowed(\1);"),
        (r"\bint(?= \w+ = )", "unsigned char"),
        (r"\bint(?= \w+ = )", "unsigned"),
    ],
}


@dataclass(frozen=True)
class Mutant:
    kind: str
    line: int
    changed: str
    text: str


def mutants_of(text: str, start: int = 0) -> Iterator[Mutant]:
    """Edits the code from the offset `start` on."""
    lines = text.split("\n")
    for number in range(text.count("\n", 0, start), len(lines)):
        code = lines[number].partition("//")[0].rstrip()
        if code.lstrip().startswith("#"):
            continue
        for kind, edits in EDITS.items():
            for pattern, replacement in edits:
                for found in re.finditer(pattern, code):
                    new = found.expand(replacement) if isinstance(replacement, str) else replacement(found)
                    changed = code[: found.start()] + new + code[found.end() :]
                    whole = "\n".join([*lines[:number], changed, *lines[number + 1 :]])
                    yield Mutant(kind, number + 1, changed.strip(), _NARROWED * ("narrowed(" in new) + whole)
