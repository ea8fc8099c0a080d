"""Results as FlashInfer-Bench's traces."""

import importlib.metadata
import json
from typing import Any

from warpsmith._engine import Record
from warpsmith.files import write_whole
from warpsmith.suite.listing import Entry

_STATUSES = {
    "none": "PASSED",
    "malformed": "COMPILE_ERROR",
    "compile": "COMPILE_ERROR",
    "timeout": "TIMEOUT",
    "shape": "INCORRECT_SHAPE",
    "dtype": "INCORRECT_DTYPE",
    "values": "INCORRECT_NUMERICAL",
}


def write_traces(path: str, records: list[Record], entries: dict[str, Entry]) -> None:
    traces = filter(None, (_trace_of(record, entries[record.problem]) for record in records))
    write_whole(path, "".join(f"{json.dumps(trace)}\n" for trace in traces).encode())


def _trace_of(record: Record, entry: Entry) -> dict[str, Any] | None:
    """None if nothing is known of the solution."""
    if record.failure == "unknown" or not record.candidate:
        return None
    fields, status = json.loads(record.json), _STATUSES.get(record.failure, "RUNTIME_ERROR")
    evaluation: dict[str, Any] = {
        "status": status,
        "environment": {"hardware": record.device or "none", "libs": {"torch": importlib.metadata.version("torch")}},
        "timestamp": fields.get("finished") or "unknown",
        "log": record.reason,
        "correctness": None,
        "performance": None,
    }
    if status in ("PASSED", "INCORRECT_NUMERICAL"):
        # The judge holds each element to a tolerance of its own, and keeps no largest error.
        extra = {"verdict": fields["verdict"]}
        evaluation["correctness"] = {"max_relative_error": "NaN", "max_absolute_error": "NaN", "extra": extra}
    if status == "PASSED":
        # The format demands these figures, and has zero for none.
        baselines = (fields["verdict"]["timing"] or {}).get("baselines", [])
        eager = next((baseline for baseline in baselines if baseline["name"] == "eager"), None)
        evaluation["performance"] = {
            "latency_ms": (record.microseconds or 0) / 1000,
            "reference_latency_ms": eager["microseconds"]["median"] / 1000 if eager else 0,
            "speedup_factor": eager["speedup"]["median"] if eager else 0,
        }
    return {
        "definition": entry.group if entry.workload else record.problem,
        "workload": entry.workload or {"axes": {}, "inputs": {}, "uuid": record.problem},
        "solution": record.candidate,
        "evaluation": evaluation,
    }
