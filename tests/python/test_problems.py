"""Problems from files, modules and functions, and what is said of bad ones."""

import re
import subprocess
import sys
import textwrap

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._subclasses.fake_tensor import FakeTensor

from support import assert_same, evaluate
from warpsmith import InputError, Unsupported
from warpsmith.problems.loading import load_problem
from warpsmith.problems.problem import from_callable


@pytest.fixture
def problem_file(tmp_path):
    def write(forward="return x", init="pass", inputs="[torch.rand(4, 6)]", more=""):
        path = tmp_path / "problem.py"
        path.write_text(
            textwrap.dedent(f"""\
            import torch
            from torch import nn
            class Model(nn.Module):
                def __init__(self, size):
                    super().__init__()
                    {init}
                def forward(self, x, *rest):
                    {forward}
            def get_inputs():
                return {inputs}
            def get_init_inputs():
                return [6]
            {more}
            """)
        )
        return path

    return write


def check_graph_against_code(problem):
    model = problem.source.make_model()
    leaves = torch.utils._pytree.tree_leaves(problem.source.make_inputs())
    given = {f"in{n}": leaf for n, leaf in enumerate(leaves)} | problem.parameters(model)
    inputs = [given[spec.name] for spec in problem.graph.inputs]
    before = [tensor.clone() for tensor in inputs]
    with torch.no_grad():
        assert_same(evaluate(problem.graph, *inputs), problem.as_function(model)(*inputs), strides=False)
    assert_same(inputs, before, tolerance=0)


def names(specs):
    return [spec.name for spec in specs]


def test_a_problem_file(problem_file):
    problem = load_problem(
        problem_file(
            init="self.fc, self.unused, self.shift = nn.Linear(size, 3), nn.Linear(2, 2), torch.rand(3)",
            forward="return self.fc(x) * rest[0] + self.shift, None, rest[1] + TABLE",
            inputs="[torch.rand(4, 6), 2.5, torch.randint(9, (2,))]",
            more="TABLE = torch.tensor([3, 4])",
        )
    )
    assert (problem.name, problem.fallbacks, problem.notes) == ("problem", [], [])
    assert names(problem.graph.inputs) == ["in0", "in2", "fc.weight", "fc.bias", "shift", "constant0"]
    assert names(problem.graph.outputs) == ["out0", "out1"]
    check_graph_against_code(problem)


def test_nothing_is_allocated(problem_file):
    path = problem_file("return self.fc(x)", "self.fc = nn.Linear(1 << 20, 1 << 20)", "[torch.rand(1 << 20, 1 << 20)]")
    problem = load_problem(path)
    assert isinstance(problem.example_inputs[0], FakeTensor)
    assert str(problem.graph.outputs[0]) == "f32[1048576, 1048576]"


@pytest.mark.parametrize(
    ("init", "forward"),
    [
        ("self.scale = float(torch.rand(()))", "return x * self.scale"),
        ("self.hidden = [torch.rand(size)]", "return x * self.hidden[0]"),
    ],
)
def test_a_model_whose_values_matter_while_it_is_built(problem_file, init, forward):
    check_graph_against_code(load_problem(problem_file(forward, init)))


def test_batch_norm_trains_and_dropout_is_off(problem_file):
    init = "self.layers = nn.Sequential(nn.BatchNorm1d(size), nn.Dropout(0.5))"
    problem = load_problem(problem_file("return torch.dropout(self.layers(x), 0.2, True)", init))
    assert problem.notes == ["dropout is switched off"]
    assert problem.mutated == ["layers.0.running_mean", "layers.0.running_var", "layers.0.num_batches_tracked"]
    assert names(problem.graph.outputs)[1:] == [f"{name}.new" for name in problem.mutated]
    check_graph_against_code(problem)


def test_a_module_runs_in_its_mode_with_its_weights():
    model, x = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.5)), torch.randn(4, 3)
    assert "it is random" in {fallback.reason for fallback in from_callable(model, x).fallbacks}
    assert int(model[0].num_batches_tracked) == 0
    model[0].running_mean.normal_()
    problem = from_callable(model.eval(), x)
    assert not problem.mutated
    assert_same(evaluate(problem.graph, x, *problem.parameters(model).values()), model(x))


def test_a_fallback_leaves_several_graphs():
    problem = from_callable(lambda x: (x + 1).mode().values * 2, torch.randn(5), name="voter")
    assert len(problem.graphs) == 2
    with pytest.raises(Unsupported, match=r"voter: warpsmith can't compile aten.mode \(it has no lowering\)"):
        _ = problem.graph


def test_the_tf32_switches_are_part_of_the_problem():
    def marked():
        x = torch.randn(2, 2, 2)
        return ["tf32" in str(from_callable(f, (x, x)).graph) for f in (torch.bmm, F.conv1d)]

    assert marked() == [False, True]
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = True, False
    try:
        assert marked() == [True, False]
    finally:
        torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = False, True


def test_an_exported_program(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(6, 3)

        def forward(self, x, *, shift):
            return F.dropout(self.fc(x.float()), 0.5) + shift * torch.tensor([1.0, 2.0, 3.0])

    path = tmp_path / "model.pt2"
    torch.export.save(torch.export.export(Model(), (torch.randn(4, 6).half(),), {"shift": torch.randn(3)}), path)
    problem = load_problem(path)
    assert problem.notes == ["dropout is switched off"]
    check_graph_against_code(problem)

    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match="pt2 can't be loaded: it is damaged"):
        load_problem(path)


def test_a_graph_in_text_form(tmp_path):
    text = str(from_callable(lambda x: x.softmax(1), torch.randn(3, 4)).graph)
    path = tmp_path / "softmax.graph"
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert str(load_problem(path).graph) == text


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"forward": "return x +"}, r"problem.py:8:\d+: loading the file failed with SyntaxError: invalid syntax"),
        ({"more": "import absent"}, "problem.py:13: loading the file failed with ModuleNotFoundError: No module"),
        ({"more": "raise SystemExit(0)"}, "problem.py:13: loading the file failed with SystemExit"),
        ({"more": "del get_inputs"}, "problem.py defines no get_inputs"),
        ({"more": "Model = 3"}, "problem.py defines no Model"),
        ({"inputs": "torch.rand(3)"}, r"get_inputs\(\) must return a list of arguments, not Tensor"),
        ({"inputs": "[1 / 0]"}, r"problem.py:10: get_inputs\(\) failed with ZeroDivisionError: division by zero"),
        ({"init": "raise ValueError('no\\nway')"}, r"problem.py:6: Model\(.*\) failed with ValueError: no$"),
        ({"forward": "return x @ x"}, "problem.py:8: running the model failed with RuntimeError: .*reduction dim"),
        ({"forward": "return x if x.sum() > 0 else -x"}, "problem.py:8: the control flow depends on a tensor's values"),
        ({"forward": "return 3"}, "problem.py: the model returns no tensor"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_cause(problem_file, capfd, parts, message):
    with pytest.raises(InputError) as caught:
        load_problem(problem_file(**parts))
    assert re.search(message, str(caught.value))
    assert "\n" not in str(caught.value)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", ["absent.py", "absent.pt2", "absent.graph", "."])
def test_a_file_that_cannot_be_read(tmp_path, name):
    with pytest.raises(InputError, match=r"can't read .*: (No such file|Is a directory)"):
        load_problem(tmp_path / name)


def test_an_endless_file_is_refused(tmp_path):
    with (tmp_path / "huge.graph").open("wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(InputError, match="larger than the limit of 16 MiB"):
        load_problem(tmp_path / "huge.graph")


def test_importing_warpsmith_does_not_import_pytorch():
    code = f"import sys; sys.path = {sys.path!r}; import warpsmith; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
