"""The judge as a reward for training models that write kernels, in the forms that TRL and verl call."""

import functools
import os
import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from warpsmith import _engine
from warpsmith._engine import InputError, Retry, RetryBuffer, anchored_reward, rank_advantages, turns_to_extend
from warpsmith.files import SUFFIXES
from warpsmith.judging.entry import LevelName, Shapes
from warpsmith.workers.jobs import File, Findings, Job, Options
from warpsmith.workers.judges import Judges, job_for, problem_file, record_of
from warpsmith.workers.pool import open_pool

__all__ = [
    "Retry",
    "RetryBuffer",
    "Reward",
    "Score",
    "anchored_reward",
    "compute_score",
    "compute_scores",
    "prompt",
    "rank_advantages",
    "turns_to_extend",
]

Completion = str | Sequence[Mapping[str, Any]]
ProblemGiven = str | os.PathLike[str]


@dataclass(frozen=True)
class Score:
    reward: float
    outcome: str  # "accepted", "rejected", "undecided", "invalid" or "missing"
    feedback: str  # why it was not accepted
    speedup: float | None = None  # over eager PyTorch, on a GPU


class Reward:
    """A reward function for TRL's trainers, whose data set needs a column `problem` with each problem's source or path.

    `structure`, up to 0.5, is the weight of what the profile finds wasted. `trust_python` believes a Python candidate
    that the judge has not seen do its own work. `timeout` is for one step of a judgement, in seconds. Its workers
    start at the first call, and stop with `close`. docs/agents/rewards.md gives the scale.
    """

    __name__ = "warpsmith"

    def __init__(
        self,
        *,
        device: str = "auto",
        level: LevelName = "full",
        shapes: Shapes = "any",
        structure: float = 0.0,
        trust_python: bool = False,
        timeout: float = 100.0,
        workers: int | None = None,
        ray: str | None = None,
    ) -> None:
        if level not in ("quick", "full") or shapes not in ("any", "fixed", "reduced") or not timeout > 0:
            raise InputError(
                "the level is quick or full, shapes are any, fixed or reduced, and the timeout is above zero"
            )
        _engine.check_reward_options(structure, trust_python)
        self._weights = structure, trust_python
        self._place = device, workers, ray
        self._options = Options(level, shapes, timeout=timeout, profile=structure > 0)
        self._judges: Judges | None = None
        self._lock = threading.Lock()

    def __call__(
        self, completions: Sequence[Completion], problem: Sequence[ProblemGiven] | None = None, **_: Any
    ) -> list[float]:
        if problem is None:
            raise InputError("the data set needs a column `problem`, with each problem's source or path")
        return [score.reward for score in self.score(problem, completions)]

    def score(self, problems: Sequence[ProblemGiven], completions: Sequence[Completion]) -> list[Score]:
        """One for each completion, which is a model's reply or a list of messages. All are judged side by side."""
        if isinstance(problems, str) or isinstance(completions, str) or len(problems) != len(completions):
            raise InputError("there must be a list of problems and a list of completions, of the same length")
        jobs = [self._job(problem, completion) for problem, completion in zip(problems, completions, strict=True)]
        futures = [self._started().submit(job) if job else None for job in jobs]
        try:
            findings = [future.result() if future else {} for future in futures]
        except KeyboardInterrupt:
            # Or Python would judge the rest of the batch before it exits.
            self.close()
            raise
        return list(map(self._score, jobs, findings))

    @property
    def judged(self) -> int:
        """How many candidates have gone to the judge since the workers started."""
        return self._judges.submitted if self._judges else 0

    def close(self) -> None:
        with self._lock:
            judges, self._judges = self._judges, None
        if judges:
            judges.pool.close()

    def __enter__(self) -> "Reward":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_judges": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def _started(self) -> Judges:
        with self._lock:
            if self._judges is None:
                self._judges = Judges(open_pool(*self._place))
                weakref.finalize(self, self._judges.pool.close)
            return self._judges

    def _job(self, problem: ProblemGiven, completion: Completion) -> Job | None:
        file, (form, code) = _file_of(problem), _engine.code_in_completion(_text_of(completion))
        return job_for(file, code, form, self._options) if code and form in SUFFIXES else None

    def _score(self, job: Job | None, findings: Findings) -> Score:
        if job is None:
            return Score(0.0, "missing", "the reply holds no kernel")
        record = record_of(job, findings)
        if findings.get("blame") == "problem":
            warnings.warn(f"a problem is broken, so its completions earn nothing: {record.reason}", stacklevel=3)
            return Score(0.0, "undecided", record.reason)
        if record.outcome == "undecided" and "verdict" not in findings:
            warnings.warn(f"a completion could not be judged, and earns nothing: {record.reason}", stacklevel=3)
        reward = _engine.reward_of(record, findings.get("lost_shares", []), *self._weights)
        return Score(reward, record.outcome, record.reason, next((ratio for _, ratio, _ in record.speedups), None))


def _file_of(problem: ProblemGiven) -> File:
    if not isinstance(problem, str | os.PathLike):
        raise InputError(f"a problem is its source or its path, not {type(problem).__name__}")
    return (
        problem_file(problem) if isinstance(problem, str) and "\n" in problem else File(os.fspath(problem)).portable()
    )


def _text_of(completion: Completion) -> str:
    if not isinstance(completion, str):
        replies = [message.get("content") or "" for message in completion if message.get("role") == "assistant"]
        parts = replies[-1] if replies else ""
        completion = parts if isinstance(parts, str) else "".join(part.get("text", "") for part in parts)
    return completion.encode(errors="replace").decode()


def prompt(problem: ProblemGiven, form: str = "cuda", failed: Retry | None = None) -> list[dict[str, str]]:
    """The messages that ask for a kernel, as an exported data set has them; with `failed`, for its repair."""
    messages = [{"role": "user", "content": _engine.kernel_prompt(_file_of(problem).text(), form)}]
    if failed is not None:
        messages.append({"role": "assistant", "content": failed.completion})
        messages.append({"role": "user", "content": _engine.repair_prompt(failed.feedback)})
    return messages


_shared_lock = threading.Lock()
_shared_reward = functools.cache(Reward)


def compute_scores(
    data_sources: Sequence[str],
    solution_strs: Sequence[str],
    ground_truths: Sequence[ProblemGiven],
    extra_infos: Any = None,
    **options: Any,
) -> list[dict[str, float]]:
    """For verl's batch reward manager. The ground truth is the problem, and `options` are Reward's."""
    # verl passes these to every reward function when it runs a reward model too.
    options = {name: value for name, value in options.items() if not name.startswith("reward_")}
    with _shared_lock:
        reward = _shared_reward(**options)
    scores = reward.score(list(ground_truths), list(solution_strs))
    return [{"score": score.reward, "acc": float(score.outcome == "accepted")} for score in scores]


def compute_score(
    data_source: str, solution_str: str, ground_truth: ProblemGiven, extra_info: Any = None, **options: Any
) -> dict[str, float]:
    """For verl's other reward managers, which call it for one response."""
    return compute_scores([data_source], [solution_str], [ground_truth], [extra_info], **options)[0]
