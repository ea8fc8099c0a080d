"""A random program and the calls that are made of it. What runs is the text that is printed."""

from dataclasses import dataclass

DTYPE_NAMES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}


@dataclass(frozen=True)
class Step:
    """`text` has {0}, {1}, ... for its operands. With no `result` it is a statement that writes its first operand."""

    result: str | None
    text: str
    operands: tuple[str, ...]

    def __str__(self) -> str:
        return (f"{self.result} = " if self.result else "") + self.text.format(*self.operands)


@dataclass(frozen=True)
class Argument:
    """A view of the memory that was drawn for the argument `memory`, which is usually this one."""

    memory: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def end(self) -> int:
        return self.offset + 1 + sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))


@dataclass(frozen=True)
class Call:
    seed: int
    tensors: dict[str, Argument]
    integer: int
    scale: float
    shift: float


@dataclass(frozen=True)
class Program:
    inputs: dict[str, str]  # each tensor's type: a key of DTYPE_NAMES, or "index" for zeros and ones in int64
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    calls: tuple[Call, ...]
    dynamic: bool | None = None
    autocast: bool = False
    gradients: bool = False

    def function(self) -> str:
        body = [*map(str, self.steps), f"return [{', '.join(self.outputs)}]"]
        return f"def function({', '.join(self.inputs)}, k):\n" + "".join(f"    {line}\n" for line in body)

    def memory(self, call: Call) -> str:
        """Statements that draw a tensor for each input's memory, of which a little lies past its last view."""
        lines = [f"torch.manual_seed({call.seed})"]
        for name, kind in self.inputs.items():
            if ends := [view.end for view in call.tensors.values() if view.memory == name]:
                floats = f"(torch.randn({max(ends) + 8}) * {call.scale} + {call.shift}).to({kind})"
                lines.append(f"{name} = " + (f"torch.randint(2, ({max(ends)},))" if kind == "index" else floats))
        return "\n".join(lines)

    def arguments(self, call: Call) -> str:
        """An expression over that memory."""
        views = []
        for name, kind in self.inputs.items():
            view = call.tensors[name]
            leaf = ".requires_grad_()" if self.gradients and kind != "index" else ""
            views.append(f"{view.memory}.as_strided({view.shape}, {view.strides}, {view.offset}){leaf}")
        return f"[{', '.join(views)}, {call.integer}]"

    def script(self, device: str) -> str:
        """A file that makes the calls in eager mode and compiled, and prints what each gives."""
        tensors = "cpu" if device == "sim" else device
        lines = [
            "import torch",
            "import torch.nn.functional as F",
            "from torch.utils.checkpoint import checkpoint",
            f"{', '.join(DTYPE_NAMES)} = {', '.join('torch.' + name for name in DTYPE_NAMES.values())}",
            self.function().rstrip(),
            f"options = {{'device': {device!r}}}",
            f"fast = torch.compile(function, backend='warpsmith', dynamic={self.dynamic}, options=options)",
        ]
        for call in self.calls:
            drawn = sorted({view.memory for view in call.tensors.values()})
            body = self.memory(call).splitlines()
            body += [f"{name} = {name}.cuda()" for name in drawn if tensors == "cuda"]
            body.append(f"arguments = {self.arguments(call)}")
            context = f"with torch.autocast({tensors!r}, bf16): " if self.autocast else ""
            body.append(f"{context}results = run(*arguments)")
            if self.gradients:
                body.append("ends = [y for y in results if y.requires_grad]")
                body.append(f"torch.autograd.backward(ends, [{SEED_OF_GRADIENT} for y in ends])")
                body.append("results += [x.grad for x in arguments[:-1]]")
            body.append(f"print(results, {', '.join(drawn)})")
            lines += ["for run in (function, fast):", *(f"    {line}" for line in body)]
        return "\n".join(lines)


# Exact in every float type.
SEED_OF_GRADIENT = "(torch.arange(y.numel()) % 7 / 4 - 0.5).view(y.shape).to(y)"
