"""Matrix Market files, edge lists, and the command that takes them."""

import gzip
import json

import pytest
import torch
from typer.testing import CliRunner

from test_export import imported
from warpsmith import InputError, sparse
from warpsmith.cli import application
from warpsmith.sparse.baseline import Trial

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GENERAL = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture
def read(tmp_path):
    def dense(content, name="a.mtx", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sparse.read(tmp_path / name, device="cpu", **options).to_torch().to_dense().tolist()

    return dense


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("coordinate real general", "2 3 3\n1 3 +1.5D+01\n2 1 -.5\n1 3 1.\n", [[0, 0, 16], [-0.5, 0, 0]]),
        ("coordinate integer symmetric", "2 2 2\n1 1 3\n2 1 -4\n", [[3, -4], [-4, 0]]),
        ("coordinate pattern symmetric", "2 2 1\n1 2\n", [[0, 1], [1, 0]]),
        ("coordinate real skew-symmetric", "2 2 1\n2 1 inf\n", [[0, -float("inf")], [float("inf"), 0]]),
        ("coordinate real general", "1 2 0\n", [[0, 0]]),
        ("array real general", "2 2\n1\n2\n0\n4\n", [[1, 0], [2, 4]]),
        ("array integer symmetric", "2 2\n1\n2\n3\n", [[1, 2], [2, 3]]),
        ("array real skew-symmetric", "3 3\n1\n2\n3\n", [[0, -1, -2], [1, 0, -3], [2, 3, 0]]),
    ],
)
def test_each_form_however_it_was_saved(read, kind, body, expected):
    text = f"%%MatrixMarket matrix {kind}\n% a comment\n{body}"
    untidy = "\ufeff\n" + text.upper().replace(" ", " \t").replace("\n", " \r\n\r\n  % more\r\n ")
    for content in (text, text.rstrip(), untidy, text.encode("utf-16"), gzip.compress(text.encode(), mtime=0)):
        assert read(content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("%%MatrixMarket matrix array complex general\n1 1\n1 2\n", ":1: the matrix is complex"),
        ("2 2 1\n1 1 1\n", ":1: expected a banner"),
        (GENERAL.replace("real", "reel") + "1 1 0\n", ":1: the banner has 'reel'"),
        (GENERAL + "%\n2 2\n", ":3: expected the numbers of rows, columns and entries"),
        (GENERAL + "2 2 2\n1 1 1\n", ":2: the header gives 2 entries, but the file has 1"),
        (GENERAL + "2 2 1\n1 1 1\n\n2 2 1\n", ":5: this is entry 2 of 2, but the header gives 1"),
        (GENERAL + "2 2 2\n1 1 1\n%\n1 3 1\n", ":5: an index is outside the 2 x 2 matrix"),
        (GENERAL + "2 2 1\n0 1 1\n", ":3: an index is outside"),
        (GENERAL + "2 2 1\n1 99999999999999999999 1\n", ":3: an index is outside"),
        (GENERAL + "2 2 1\n1 1 1,5\n", ":3: expected a row and a column, then a number, not '1 1 1,5'"),
        (GENERAL + "2 2 1\n1 1 1 2\n", ":3: expected"),
        (GENERAL.replace("real", "integer") + "2 2 1\n1 1 1.5\n", ":3: expected a row and a column, then an integer"),
        (GENERAL + "2 2 1\n1 1 1e300\n", "1e\\+300, which is too large for float32"),
        (GENERAL + "2 2 999999999999\n1 1 1\n", ":2: the header gives 999999999999 entries"),
        (GENERAL + "9999999999 9999999999 1\n1 1 1\n", ":2: .* is too large"),
        ("%%MatrixMarket matrix array real general\n999999 999999\n1\n", ":2: the header gives 999998000001 entries"),
        (GENERAL.replace("general", "symmetric") + "2 3 0\n", ":2: a symmetric matrix is square"),
        (GENERAL.replace("general", "symmetric") + "2 2 2\n2 1 1\n1 2 1\n", ":4: this entry's mirror image"),
        (GENERAL.replace("general", "skew-symmetric") + "2 2 1\n2 2 1\n", ":3: .* only zeros on its diagonal"),
        (gzip.compress(GENERAL.encode(), mtime=0)[:-9], "can't read"),
    ],
)
def test_a_fault_names_its_line(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        "id_1,id_2\n0,2\n2,2\n",
        "Target,Source\n2.0,0\n2e0,2\n",
        "# nodes: 3\n0\t2\n\n 2  2",
        'sep=;\r\n"a";"b";\r\n"0";"2";\r\n2;2;\r\n;;\r\n',
    ],
)
def test_edge_lists(read, content):
    assert read(content, "edges.csv") == [[0, 0, 1], [0, 0, 0], [0, 0, 1]]
    assert read(content, "edges.csv", undirected=True) == [[0, 0, 1], [0, 0, 0], [1, 0, 1]]


def test_an_edge_list_is_never_guessed_at(read):
    assert read("from,to,Weight\n0,1,2.5\n0,1,1\n", "edges.csv") == [[0, 3.5], [0, 0]]
    for content, message in [
        ("0;1;2,5\n", ":1: expected two nodes counted from 0, and a weight"),
        ("0 1\n1 0 3\n", ":2: expected two nodes"),
        ("0,1\n-1,0\n", ":2: a node is a whole number from 0, not -1"),
        ("0,1\n#DIV/0!,0\n", ":2: expected two nodes"),
        ("% from a friend\n" + GENERAL + "2 2 1\n1 1 1\n", ":1: expected a banner"),
        (",a,b\n0,0,1\n", ":1: an edge list has two columns of nodes"),
        ("a,b,time\n0,1,1700\n", ":1: .* not 'a, b, time'"),
        ("0 1\n1 123456789012\n", ":2: node 123456789012 makes the matrix too large"),
        ("", "it is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            read(content, "edges.csv")


@pytest.mark.parametrize("op", ["spmv", "spmm", "sddmm", "spgemm"])
def test_the_command_prints_structure_plan_and_verdict(tmp_path, op):
    (tmp_path / "a.mtx").write_text(GENERAL + "3 4 3\n1 1 1\n3 3 2\n3 4 3\n")
    arguments = ["sparse", str(tmp_path / "a.mtx"), "--op", op, "--width", "4", "--device", "sim"]
    result = json.loads(CliRunner().invoke(application(), [*arguments, "--json"]).stdout)
    assert {"rows": 3, "entries": 3, "empty_rows": 1, "diagonals": 2, "sum": 6}.items() <= result["structure"].items()
    assert (result["verdict"]["outcome"], result["timing"]) == ("accepted", None)
    shown = CliRunner().invoke(application(), arguments)
    assert shown.exit_code == 0 and result["plans"][0] in shown.stdout and "nothing was timed" in shown.stdout


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("op", ["spmv", "spmm", "sddmm", "spgemm"])
def test_cusparse_computes_what_is_timed_beside_it(tmp_path, op):
    edges = torch.randint(500, (5000, 2)).tolist()
    (tmp_path / "edges.txt").write_text("".join(f"{u} {v}\n" for u, v in edges))
    result = CliRunner().invoke(application(), ["sparse", str(tmp_path / "edges.txt"), "--op", op, "--json"])
    assert json.loads(result.stdout)["timing"]["relative_difference"] < 1e-5


def test_an_export_holds_the_matrix(tmp_path):
    dense = torch.diag_embed(torch.arange(1.0, 200), 1)
    trial = Trial(sparse.Matrix(dense.to_sparse(), device=DEVICE), "spmm", 4)
    trial.export(tmp_path)
    module = imported(tmp_path)
    if DEVICE == "cpu":
        module._launch = lambda _program, _, tensors: tensors[-1].copy_(trial.kernel._call(*tensors[:-1])[0])
    x = torch.randn(200, 4, device=DEVICE)
    torch.testing.assert_close(module.ModelNew().to(DEVICE)(x), dense.to(DEVICE) @ x)
