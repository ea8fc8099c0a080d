"""The C++ engine; python/bindings/ defines it."""

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any

class Error(Exception): ...
class InputError(Error): ...
class Unsupported(InputError): ...
class Undecided(Error): ...
class KernelFault(Error): ...
class InternalError(Error): ...

# graph.cpp

class DType(enum.Enum):
    bool = 0
    u8 = 1
    i8 = 2
    i16 = 3
    i32 = 4
    i64 = 5
    e4m3 = 6
    e5m2 = 7
    f16 = 8
    bf16 = 9
    f32 = 10
    f64 = 11

class TensorSpec:
    name: str
    dtype: DType
    shape: list[int]
    strides: list[int]
    alignment: int
    span: int
    def __init__(
        self, name: str, dtype: DType, shape: Sequence[int], strides: Sequence[int], alignment: int = 16
    ) -> None: ...

class Graph:
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    def input(self, spec: TensorSpec, /) -> int: ...
    def output(self, name: str, node: int, strides: Sequence[int], /) -> None: ...
    def pruned(self) -> Graph: ...
    def inputs_read(self) -> list[bool]: ...
    def evaluate(self, addresses: Sequence[int]) -> list[bytearray]: ...
    def __len__(self) -> int: ...

def parse_graph(text: bytes, origin: str = "graph") -> Graph: ...

# aten.cpp

class Value:
    node: int
    def __init__(self, node: int, strides: Sequence[int], offset: int) -> None: ...

def lower(
    graph: Graph,
    name: str,
    arguments: dict[str, Any],
    results: Sequence[tuple[DType, Sequence[int]] | None],
    decomposed: bool,
    tf32: tuple[bool, bool],
) -> list[int]: ...
def axes_to_slice(graph: Graph) -> list[int] | None: ...
def inputs_that_can_fault(graph: Graph) -> list[bool]: ...
def lowered_operators() -> list[str]: ...

# device.cpp

class Device:
    name: str
    simulated: bool

def open_device(name: str = "auto") -> Device: ...
def has_gpu() -> bool: ...
def add_nvidia_folder(folder: str) -> None: ...

# tune.cpp

class Level(enum.Enum):
    QUICK = 0
    FULL = 1

class Verdict:
    accepted: bool
    domain: str
    outcome: str
    reason: str
    def to_json(self) -> str: ...

class InputRule:
    scale: float
    weight: bool
    address: int

class TuneOptions:
    problem: str
    budget_seconds: float
    plans_per_region: int
    rules: list[InputRule]
    level: Level
    will_run: bool
    progress: Callable[[str], None] | None

class TunedRegion:
    summary: str
    plan: str
    plans_tried: int
    estimate: float
    microseconds: float | None

class Tuned:
    schedule: str
    verdict: Verdict
    inputs: list[TensorSpec]
    regions: list[TunedRegion]
    from_cache: bool

class Family:
    def __init__(
        self, sizes: Sequence[tuple[str, int, int, bool]], problem: object, device: Device, options: TuneOptions
    ) -> None: ...
    def find(self, sizes: Sequence[int]) -> Tuned | None: ...
    def find_for(self, shapes: Sequence[Sequence[int]]) -> Tuned | None: ...
    def grow(self, sizes: Sequence[int]) -> Tuned: ...
    def cover(self, example: Sequence[int]) -> Tuned: ...

def family_of(graph: Graph, device: Device, options: TuneOptions) -> Family: ...
def size_ranges(graph: Graph) -> dict[str, tuple[int, int]]: ...
def inputs_to_lend(inputs: Sequence[TensorSpec], available: Sequence[bool]) -> list[bool]: ...
def rules_of(graph: Graph) -> list[InputRule]: ...
def tune(
    graph: Graph,
    device: Device,
    options: TuneOptions,
    reference: Callable[[list[Any], bool], Iterable[tuple[int, int, int, int, int]]] | None = None,
) -> Tuned: ...
def race_library(
    call: str,
    device: Device,
    result_bytes: int,
    first_pick: Callable[[int], float],
    tuned: Callable[[int], float],
    library: Callable[[int], float],
) -> str | None: ...

class GradientErrors:
    def __init__(self, size: float, ours: float, eager: float) -> None: ...

def can_judge_passes(elements: int) -> bool: ...
def judge_passes(run: Callable[[float, float, int], list[GradientErrors]]) -> str | None: ...
def first_pick(graph: Graph, device: Device) -> Tuned: ...

# dispatch.cpp

def may_overwrite(tuned: Tuned, pairs: Sequence[tuple[int, int]]) -> list[bool]: ...

class Launcher:
    overwrites: dict[int, int]
    def __init__(
        self, tuned: Tuned, places: Sequence[int], allocator_for: Callable[[TensorSpec], Any], gpu: int | None
    ) -> None: ...
    def plan_phases(self, device: Device, expiring: Sequence[bool], least_saving: int = ...) -> None: ...

class Dispatcher:
    def __init__(self, tensor_type: type, specialize: Callable[..., Launcher | Callable[..., Any]]) -> None: ...
    def __call__(self, *arguments: Any) -> Any: ...
    def take(self, arguments: list[Any]) -> Any: ...

# judge.cpp and python_candidate.cpp

class Role(enum.Enum):
    ARGUMENT = ...
    PARAMETER = ...
    BUFFER = ...

class ExampleInput:
    def __init__(self, spec: TensorSpec, role: Role, low: float, high: float, size: float, address: int, /) -> None: ...

class OperatorCall:
    def __init__(
        self, name: str, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], axis: int | None, is_view: bool
    ) -> None: ...

class Trace:
    def __init__(
        self,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[TensorSpec],
        calls: Sequence[OperatorCall],
        changes_inputs: bool,
        returns_inputs: bool,
        /,
    ) -> None: ...

class JudgedProblem:
    name: str

class Limits:
    seconds_per_call: float
    seconds_to_load: float
    memory_bytes: int
    output_bytes: int

class CandidateFile:
    name: str
    text: str
    setup: str
    def __init__(self, name: str, text: str, setup: str = "") -> None: ...

class Submission:
    code: Candidate

class Candidate: ...

class Signature:
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    backward: bool

class CallReport:
    uses_atomics: bool
    has_backward: bool
    def start_results(self) -> None: ...
    def add_result(
        self, type: str, on_device: bool, dtype: str, shape: Sequence[int], is_input: bool, is_earlier: bool, /
    ) -> None: ...
    def add_kernel(self, name: str, by_operator: bool, microseconds: float, /) -> None: ...
    def add_code(self, name: str, ptx: str, registers: int, spill_bytes: int, shared_bytes: int, /) -> None: ...

class JudgeOptions:
    level: Level
    fixed_shapes: bool
    seed: int | None
    tolerance_scale: float
    required_instructions: list[str]
    least_own_share: float
    timed: bool
    progress: Callable[[str], None] | None
    def add_baseline(self, name: str, code: Candidate, /) -> None: ...

def graph_problem(device: Device, graph: Graph, name: str, /) -> JudgedProblem: ...
def input_names(graph: Graph, /) -> list[str]: ...
def traced_problem(
    device: Device,
    name: str,
    inputs: Sequence[ExampleInput],
    tf32: tuple[bool, bool],
    trace: Callable[[list[list[int]], bool], tuple[Trace, Callable[..., Any]] | None],
    /,
) -> JudgedProblem: ...
def isolated_kernels(device: Device, file: CandidateFile, limits: Limits, /) -> Submission: ...
def isolated_schedule(device: Device, problem: JudgedProblem, file: CandidateFile, limits: Limits, /) -> Submission: ...
def isolated_python(device: Device, file: CandidateFile, server: Sequence[str], limits: Limits, /) -> Submission: ...
def prepare_process(device: str, server: Sequence[str], limits: Limits, /) -> None: ...
def python_candidate(device: Device, runner: Any, /) -> Candidate: ...
def serve_candidate(device: str, load: Callable[[CandidateFile], Any], /) -> None: ...
def judge(device: Device, problem: JudgedProblem, submission: Submission, options: JudgeOptions, /) -> Verdict: ...
def replay(
    device: Device, problem: JudgedProblem, submission: Submission, counterexample: str, tolerance_scale: float, /
) -> tuple[bool, str]: ...
def parse_verdict(text: str, /) -> Verdict: ...
def record_verdict(
    verdict: Verdict, problem_key: str, form: str, text: str, microseconds: float | None, source: str
) -> None: ...

# check.cpp

class CheckOptions:
    def __init__(self, arch: str) -> None: ...
    @property
    def capability(self) -> int: ...
    step_limit: int
    sample_blocks: int
    integers_below: int

class CheckReport:
    @property
    def outcome(self) -> str: ...
    def to_json(self) -> str: ...

def check_text(
    name: str, text: bytes, inputs: Sequence[str], outputs: Sequence[str], options: CheckOptions, /
) -> CheckReport: ...
def check_on_tensors(
    name: str, text: str, tensors: Sequence[tuple[str, int, int]], options: CheckOptions, /
) -> CheckReport: ...

# optimize.cpp

def explain(graph: Graph, device: Device) -> dict[str, Any]: ...
def cuda_of(schedule: str, device: Device) -> str: ...
def ptx_of(schedule: str, device: Device) -> str: ...
def examine_machine() -> list[dict[str, Any]]: ...
def adopt_schedule(
    graph: Graph, device: Device, options: TuneOptions, reference: Any, text: bytes, origin: str
) -> Tuned: ...
def add_timing(
    tuned: Tuned, graph: Graph, device: Device, options: TuneOptions, reference: Any, baselines: list[tuple[str, Any]]
) -> None: ...
def specialize(graph: Graph, sizes: dict[str, int]) -> Graph: ...
def joined_verdict(parts: Sequence[Verdict]) -> Verdict: ...
def require_accepted(verdict: Verdict, use: str) -> None: ...
def check_export_folder(folder: str) -> None: ...
def export(
    folder: str, tuned: Tuned, device: Device, model: str, model_files: dict[str, bytes], family: Family | None = None
) -> None: ...

# training.cpp

class Retry:
    problem: str
    completion: str
    feedback: str
    reward: float
    attempt: int
    def __init__(self, problem: str, completion: str, feedback: str, reward: float = 0.0) -> None: ...

class RetryBuffer:
    def __init__(self, capacity: int = 1024, retries: int = 2) -> None: ...
    def add(self, group: Sequence[Retry]) -> bool: ...
    def take(self, count: int) -> list[Retry]: ...
    def __len__(self) -> int: ...

def rank_advantages(rewards: Sequence[float], tokens: Sequence[int] = ()) -> list[float]: ...
def turns_to_extend(rewards: Sequence[float], easy: float = 0.75) -> list[bool]: ...
def anchored_reward(turns: Sequence[float], anchor: float = 0.5, decay: float = 0.8) -> float: ...
def check_reward_options(structure: float, trust_python: bool, /) -> None: ...
def reward_of(record: Record, lost_shares: Sequence[float], structure: float, trust_python: bool, /) -> float: ...
def code_in_completion(completion: str, /) -> tuple[str, str]: ...
def kernel_prompt(problem: str, form: str, /) -> str: ...
def repair_prompt(feedback: str, /) -> str: ...
def dataset_rows(records: Sequence[Record], test_share: float, seed: int, /) -> list[tuple[str, bool, str]]: ...
def report_html(title: str, records: Sequence[Record], /) -> bytes: ...

# suite.cpp

class Record:
    problem: str
    candidate: str
    key: str
    outcome: str
    failure: str
    reason: str
    device: str
    baselines: list[str]
    microseconds: float | None
    speedups: list[tuple[str, float, str]]
    json: str

class Results:
    warnings: list[str]
    def __init__(self, path: str, append: bool = False) -> None: ...
    def add(self, lines: Sequence[str], /) -> list[Record]: ...
    def find(self, problem: str, candidate: str, /) -> Record | None: ...
    def records(self) -> list[Record]: ...

class GpuTurn:
    def __init__(self, gpu: Device, share: float, /) -> None: ...
    def end(self) -> None: ...

class Rehearsal:
    def __init__(self, graph: Graph, device: Device, options: TuneOptions, /) -> None: ...
    def contenders(self) -> bytes: ...
    def race(self) -> list[tuple[str, float | None, float | None, str]]: ...
    def winners(self) -> bytes: ...

def parse_record(line: str, /) -> Record: ...
def summary_json(records: Sequence[Record], /) -> str: ...
def summary_rows(records: Sequence[Record], /) -> list[tuple[str, str]]: ...
def stored_records(path: str, runs: int, /) -> list[Record]: ...
def winners(records: Sequence[Record], forms: Sequence[str], /) -> list[Record]: ...
def median_of(times: Sequence[float], /) -> float: ...
def compare_times(
    ours: Sequence[float], theirs: Sequence[float], /
) -> tuple[float, float, float, float, float, str]: ...
def seeded_order(names: Sequence[str], seed: int, /) -> list[str]: ...
def cache_directory() -> str: ...
def share_to_verify(graph: Graph, memory_bytes: int, /) -> float: ...
def run_builds(builds: bytes, /) -> None: ...
def builds_for(file: CandidateFile, graph: Graph, device: Device, /) -> bytes: ...
def run_confined(command: Sequence[str], variables: Sequence[str], limits: Limits, /) -> None: ...
def roofline_of(graph: Graph, device: Device, /) -> tuple[float, float]: ...
def card_of(device: Device, /) -> tuple[str, int]: ...
def check_instruction_names(names: Sequence[str], /) -> None: ...
def element_steps(graph: Graph, /) -> float: ...
def passes_loose_test(
    tuned: Tuned, graph: Graph, device: Device, options: TuneOptions, reference: Any, addresses: Sequence[int], /
) -> bool: ...

# sparse.cpp

class Structure:
    rows: int
    entries: int
    bounds: list[int]
    def __init__(self, offsets: Any, indices: Sequence[tuple[Any, int]]) -> None: ...
    def array(self, number: int, /) -> Any: ...
    def profile(self) -> dict[str, Any]: ...

def product_structure(left: Structure, right: Structure) -> tuple[Structure, Structure]: ...

class SparseOperator:
    graph: Graph
    def __init__(
        self,
        name: str,
        structures: Sequence[Structure],
        operands: Sequence[TensorSpec],
        reduce: str = "sum",
        slope: float = 0.2,
        dropout: float = 0.0,
        before: Graph | None = None,
        after: Graph | None = None,
    ) -> None: ...

class FitOptions:
    problem: str
    plans: int
    explored: int
    level: Level
    progress: Callable[[str], None] | None

class Fitted:
    tuned: Tuned
    planning_seconds: float
    def input_names(self) -> list[str]: ...
    def trials(self) -> list[dict[str, Any]]: ...
    def take_sources(self) -> list[tuple[int, TensorSpec | None, Any]]: ...

def fit(operator: SparseOperator, device: Device, options: FitOptions) -> Fitted: ...

class SparseCall(enum.Enum):
    spmv = 0
    spmm = 1
    sddmm = 2
    spgemm = 3

class SparseComparison:
    microseconds: float
    library_microseconds: float | None
    library_algorithm: str
    def calls_to_pay(self, planning_seconds: float) -> int | None: ...

def race_cusparse(
    tuned: Tuned,
    inputs: Sequence[int],
    device: Device,
    kind: SparseCall,
    matrix: Sequence[int],
    right_matrix: Sequence[int],
    dtype: DType,
    width: int,
    left: int,
    right: int,
    out: int,
) -> SparseComparison: ...

# explore.cpp

class Profile:
    def to_json(self) -> str: ...

class SearchSettings:
    policy: str
    objective: str
    skills: bool
    seed: int

class Budget:
    def __init__(self, seconds: float, evaluations: int | None, tokens: int | None) -> None: ...

class CallStatus(enum.Enum):
    ANSWERED = ...
    TOO_LONG = ...
    BUSY = ...
    TIMED_OUT = ...

class Completion:
    def __init__(self, status: CallStatus, text: str, tokens: int = 0, retry_after: float = 0) -> None: ...

class LanguageModel:
    def __init__(self, name: str, complete: Callable[[str, str, int, float], Completion], /) -> None: ...
    reply_tokens: int
    seconds_per_call: float

class Brief:
    def __init__(self, problem: JudgedProblem, name: str, source: str, graph: str, /) -> None: ...
    key: str

class Bench:
    def __init__(
        self,
        device: Device,
        problem: JudgedProblem,
        server: Sequence[str],
        setup: str,
        rival: Candidate | None,
        ptx_of_python: Callable[[str], str],
    ) -> None: ...

class Shares:
    means: list[float]
    values: list[float]
    errors: list[float]

class Attribution:
    answers: int
    waiting: int
    accepted: Shares | None
    gain: Shares | None

class Run:
    def __init__(self, path: str, /) -> None: ...
    settings: SearchSettings
    def ask(self, count: int, /) -> list[int]: ...
    def prompt(self, node: int, /) -> tuple[str, str]: ...
    def tell(
        self, text: str, form: str, proposer: str, ask: int | None, parent: int | None, note: str, skill: str
    ) -> int: ...
    def add_probes(self, node: int, samples: int, /) -> None: ...
    def attribute(self, node: int, /) -> Attribution: ...
    def record(self) -> None: ...
    def to_json(self, node: int | None = None) -> str: ...

class Search(Run):
    def __init__(
        self, path: str, brief: Brief, settings: SearchSettings, bench: Bench, progress: Callable[[str], None], /
    ) -> None: ...
    def plant(self, proposer: str, form: str, text: str, plans: Sequence[str], /) -> None: ...
    def judge_pending(self, seconds: float, /) -> bool: ...
    def search(self, budget: Budget, model: LanguageModel | None) -> str: ...
    def answer_probes(self, budget: Budget, model: LanguageModel, /) -> str: ...
    def conclude(self) -> int: ...
    def release(self) -> None: ...

def profile(
    device: Device,
    problem: JudgedProblem,
    file: CandidateFile,
    counters: bool,
    keep: str,
    progress: Callable[[str], None],
    /,
) -> Profile: ...
def confinement() -> tuple[str, list[str]]: ...
def find_skills(words: str, most: int, /) -> tuple[str, str]: ...
def megakernel_of(graph: Graph, device: Device) -> str: ...

class Llama:
    def __init__(
        self,
        layers: int,
        width: int,
        mlp_width: int,
        heads: int,
        key_heads: int,
        head_width: int,
        vocabulary: int,
        context: int,
        norm_epsilon: float,
        frequencies: Sequence[float],
        weights: dict[str, int],
    ) -> None: ...

def check_prompt(model: Llama, prompt: Sequence[int], new_tokens: int) -> None: ...

class Sampler:
    def __init__(self, temperature: float, top_k: int, top_p: float, seed: int) -> None: ...

class Launching(enum.Enum):
    AUTO = 0
    MEGAKERNEL = 1
    GRAPH = 2

class DecoderOptions:
    launching: Launching
    budget_seconds: float
    progress: Callable[[str], None]

class StepReport:
    span: int
    launches: int
    megakernel: bool
    graph_microseconds: float | None
    megakernel_microseconds: float | None
    prefetch_bytes: int
    refusal: str
    schedule: str

class Decoder:
    def __init__(self, model: Llama, device: Device, options: DecoderOptions) -> None: ...
    def start(self, prompt: Sequence[int], new_tokens: int) -> None: ...
    def next(self, sampler: Sampler) -> int: ...
    def logits(self) -> list[float]: ...
    def reports(self) -> list[StepReport]: ...
