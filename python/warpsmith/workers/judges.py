"""Judges candidates that come as text, as a trainer's and a client's do. Identical ones are judged once."""

import json
import threading
from collections import OrderedDict
from concurrent.futures import Future

from warpsmith import _engine
from warpsmith._engine import Record
from warpsmith.files import SUFFIXES
from warpsmith.workers.jobs import File, Findings, Job, Options
from warpsmith.workers.pool import Pool

_REMEMBERED = 20000


def problem_file(source: str) -> File:
    is_graph = source.lstrip("\ufeff \r\n").startswith("warpsmith graph")
    return File("problem.graph" if is_graph else "problem.py", source.encode(errors="replace"))


def job_for(problem: File, code: str, form: str, options: Options) -> Job:
    return Job(problem, File(f"candidate{SUFFIXES[form]}", code.encode(errors="replace")), options)


def record_of(job: Job, findings: Findings) -> Record:
    fields = {"version": 1, "problem": "problem", "candidate": "candidate", "key": "", "form": job.form} | findings
    return _engine.parse_record(json.dumps(fields, ensure_ascii=False).encode(errors="replace").decode())


def _is_reusable(job: Job, done: Future[Findings]) -> bool:
    # What left it undecided may have passed.
    return not done.exception() and done.result()["outcome"] != "undecided" and job.stands(done.result())


class Judges:
    """Safe from several threads."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.submitted = 0
        self._known: OrderedDict[tuple[str, Options, str], Future[Findings]] = OrderedDict()
        self._lock = threading.Lock()

    def submit(self, job: Job) -> Future[Findings]:
        """The future may be shared, so it must not be cancelled."""
        key = job.key(), job.options, job.folder()
        with self._lock:
            future = self._known.pop(key, None)
            if future is None or (future.done() and not _is_reusable(job, future)):
                future = self.pool.submit(job)
                self.submitted += 1
            self._known[key] = future
            if len(self._known) > _REMEMBERED:
                self._known.popitem(last=False)
        return future
