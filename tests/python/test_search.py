"""A search as its users meet it: with a model's server, through the run's file, and over MCP."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from scripted_server import KEY, Garbage, Refusal, Silence, serving
from test_command_line import ROOT, errors_of, problem_in, run
from warpsmith.cli import shared
from warpsmith.cli.optimize import _finish_search
from warpsmith.devices import open_device
from warpsmith.tuning.optimizing import Settings
from warpsmith.tuning.start import Start

PROBLEM = ROOT / "examples" / "row_max.py"
RIGHT = (ROOT / "examples" / "row_max.cu").read_text()
DROPS_NAN = RIGHT.replace("larger(largest, row", "fmaxf(largest, row")
FIXES = "<<<<<<< SEARCH\nfmaxf(largest, row\n=======\nlarger(largest, row\n>>>>>>> REPLACE\n"
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join([str(ROOT / "python"), os.environ.get("PYTHONPATH", "")])}


def fenced(code):
    return f"```\n{code}```\n"


def with_model(server, file, *options, provider="openai"):
    model = ["--llm", f"{provider}:scripted", "--llm-url", server.url(provider)]
    return ["optimize", PROBLEM, *model, "--run", file, "--device", "sim", "--json", *options]


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_a_search_survives_every_fault_repairs_a_near_miss_and_keeps_the_key(tmp_path, provider):
    pytest.importorskip(provider)
    script = [
        Refusal(429, f"slow down, {KEY}", {"retry-after": "0.01"}),
        Refusal(400, "prompt is too long: 9000 tokens > 8192 maximum"),
        "",
        Silence(),
        f"I would use shared memory, {KEY}.",
        Garbage(),
        "```cuda\n" + RIGHT[:200],
        Refusal(529, "overloaded", {"retry-after": "0.01"}),
        fenced("nvcc kernel.cu\n") + fenced(f"// {KEY}\n{DROPS_NAN}") + fenced("x = 1\n"),
        fenced(FIXES),
    ]
    with serving(*script) as server:
        result = run(
            *with_model(server, tmp_path / "run.jsonl", "--evaluations", 5, "--llm-timeout", "1s", provider=provider)
        )
    assert result.exit_code == 0, result.stderr
    search = json.loads(result.stdout)["search"]
    assert [(node["action"], node["outcome"]) for node in search["nodes"][4:]] == [
        ("improve", "rejected"),
        ("repair", "accepted"),
    ]
    assert [
        word in node["failure"]
        for word, node in zip(["empty", "no kernel", "cut off"], search["nodes"][1:4], strict=True)
    ] == [True] * 3
    assert search["winner"] == 0
    assert len(str(server.requests[2])) < len(str(server.requests[1])) / 2
    assert "fmaxf, fminf and a bare comparison drop it" in str(server.requests[-1])
    written = [tmp_path / "run.jsonl", *Path(os.environ["WARPSMITH_CACHE_DIR"]).glob("store.sqlite*")]
    assert not any(KEY.encode() in file.read_bytes() for file in written)
    assert KEY not in result.stdout + result.stderr + str(server.requests)


@pytest.mark.parametrize(("provider", "lists_openly"), [("openai", False), ("anthropic", False), ("openai", True)])
def test_a_wrong_key_fails_at_once(tmp_path, monkeypatch, provider, lists_openly):
    pytest.importorskip(provider)
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", "sk-wrong-0123456789")
    with serving() as server:
        server.checks_key_when_listing = not lists_openly
        result = run(*with_model(server, tmp_path / "run.jsonl", provider=provider))
    assert result.exit_code == 2
    assert f"refused the key in {provider.upper()}_API_KEY" in errors_of(result.stderr)[0]
    assert "sk-wrong" not in result.stdout + result.stderr
    assert len(server.requests) == lists_openly


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is exceeded.",
        "The prompt has 4965 tokens, but the model takes at most 1536, prompt and answer.",
        "the request exceeds the available context size, try increasing it",
        "max_tokens: 16000 > 8192, which is the maximum allowed",
    ],
)
def test_servers_have_their_own_words_for_a_long_context(tmp_path, message):
    pytest.importorskip("openai")
    with serving(Refusal(400, message), "prose") as server:
        assert run(*with_model(server, tmp_path / "run.jsonl", "--evaluations", 1)).exit_code == 0
    assert [request["max_tokens"] for request in server.requests] == [16000, 8000]


def test_a_missing_server_or_model_is_named(tmp_path):
    pytest.importorskip("openai")
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        result = run("optimize", PROBLEM, "--llm", "m", "--llm-url", f"http://127.0.0.1:{unserved.getsockname()[1]}/v1")
    assert (result.exit_code, "can't reach 127.0.0.1" in result.stderr) == (3, True)
    with serving(Refusal(404, "no such model")) as server:
        result = run(*with_model(server, tmp_path / "run.jsonl"))
    assert (result.exit_code, "no such model" in result.stderr) == (2, True)


def test_a_killed_search_goes_on_where_it_was(tmp_path):
    pytest.importorskip("openai")
    with serving(fenced(RIGHT), Silence(), "prose") as server:
        arguments = with_model(server, tmp_path / "run.jsonl", "--evaluations", 2)
        command = [sys.executable, "-m", "warpsmith", *map(str, arguments)]
        with subprocess.Popen(command, env=os.environ | ENVIRONMENT, stderr=subprocess.DEVNULL) as process:
            while len(server.requests) < 2 and process.poll() is None:
                time.sleep(0.05)
            process.kill()
        result = run(*arguments)
    assert json.loads(result.stdout)["search"]["spent"]["tokens"] == 200
    assert len(server.requests) == 3
    assert "judging node 1" not in result.stderr


def test_attribution_credits_the_verdict_for_a_repair(tmp_path):
    file, answer = tmp_path / "run.jsonl", tmp_path / "answer.md"
    assert run("optimize", PROBLEM, "--run", file, "--device", "sim").exit_code == 0
    answer.write_text(fenced(DROPS_NAN))
    assert run("tell", file, answer).exit_code == 0
    attribute = ["attribute", PROBLEM, file, "--node", 1, "--samples", 1, "--device", "sim", "--json"]
    assert run(*attribute).exit_code == 3
    for ask in json.loads(run("ask", file, "-n", 8, "--json").stdout)["asks"]:
        answer.write_text(fenced(FIXES if "should be nan" in ask["prompt"] else DROPS_NAN))
        assert run("tell", file, answer, "--ask", ask["ask"]).exit_code == 0
    found = json.loads(run(*attribute).stdout)
    assert found["accepted"]["shapley"] == pytest.approx({"verdict": 1, "profile": 0, "skills": 0})
    assert found["gain"] is None


def test_a_problem_too_large_to_simulate_is_checked_on_a_sample_and_waits_for_a_gpu(tmp_path):
    problem, file = problem_in(tmp_path, "return x.amax(-1)", "2048, 1024"), tmp_path / "run.jsonl"
    assert run("optimize", problem, "--run", file, "--device", "sim").exit_code == 0
    for code in (RIGHT, RIGHT.replace("j < columns", "j <= columns"), RIGHT.replace("float largest", "real largest")):
        (tmp_path / "k.cu").write_text(code)
        assert run("tell", file, tmp_path / "k.cu", "--parent", 0).exit_code == 0
    nodes = json.loads(run("optimize", problem, "--run", file, "--device", "sim", "--json").stdout)["search"]["nodes"]
    assert [(node["outcome"], node["gate"]) for node in nodes[1:]] == [
        ("undecided", ""),
        ("rejected", "memory"),
        ("rejected", "compile"),
    ]
    assert "is a run for p" in run("optimize", PROBLEM, "--run", file, "--device", "sim").stderr
    assert (
        "begun with policy tree"
        in run("optimize", problem, "--run", file, "--policy", "greedy", "--device", "sim").stderr
    )


def test_a_winner_is_verified_once_more_and_exported(tmp_path, capsys, monkeypatch):
    # With no GPU nothing wins, so this hands the last step its winners.
    monkeypatch.setattr(shared._Streams, "results", sys.stdout)
    start = Start(str(PROBLEM), open_device("sim"), {})
    root = {"node": 0, "form": "schedule", "text": start.root(print).text, "proposer": "compiler"}
    summary = {"nodes": [], "spent": {"evaluations": 1, "tokens": 0, "seconds": 0}, "stopped": "", "run": "run"}

    def finish(form, text):
        winner = {"node": 1, "form": form, "text": text, "proposer": "m", "speedup": 2.0, "microseconds": 1.0}
        winner |= {"outcome": "accepted", "standing": "accepted", "verdict": {"outcome": "accepted"}}
        assert _finish_search(start, winner, root, summary, Settings(), str(tmp_path), False, True) == 0
        return json.loads(capsys.readouterr().out.splitlines()[-1])

    assert finish("cuda", DROPS_NAN)["search"]["winner"] == 0
    assert "fmaxf(largest" not in (tmp_path / "kernel.cu").read_text()
    assert finish("ptx", "some PTX")["export"] == str(tmp_path / "candidate.ptx")
    assert finish("cuda", RIGHT)["search"]["winner"] == 1
    assert (tmp_path / "kernel.cu").read_text().count("// launch:") == 1
    assert "larger(largest" in (tmp_path / "kernel.cu").read_text()
    assert run("judge", PROBLEM, tmp_path / "kernel.cu", "--quick", "--device", "sim").exit_code == 0


def test_a_triton_kernel_can_be_the_reference(tmp_path):
    pytest.importorskip("triton")
    source = (ROOT / "examples" / "runs" / "causal_conv.py").read_text()
    problem, file = tmp_path / "conv.py", tmp_path / "run.jsonl"
    problem.write_text(source.replace("4, 2048, 2048", "1, 2, 2048").replace("(2048, 7", "(2, 7"))
    assert "--llm or --run" in run("optimize", problem, "--device", "sim").stderr
    search = ["optimize", problem, "--run", file, "--device", "sim", "--json"]
    assert json.loads(run(*search).stdout)["outcome"] == "accepted"
    assert ".entry causal_conv" in json.loads(run("ask", file, "--json").stdout)["asks"][0]["prompt"]
    lowered = run("tree", ROOT / "examples" / "runs" / "causal_conv.jsonl", "--node", 1).stdout
    for code in (lowered, lowered.replace("%weights+12", "%weights+10")):
        (tmp_path / "k.ptx").write_text(code)
        assert run("tell", file, tmp_path / "k.ptx").exit_code == 0
    assert [node["outcome"] for node in json.loads(run(*search).stdout)["search"]["nodes"]] == [
        "accepted",
        "accepted",
        "rejected",
    ]


@pytest.mark.parametrize("kernel", sorted((ROOT / "benchmarks" / "slowed").glob("*.cu")), ids=lambda path: path.stem)
def test_the_profiler_puts_the_planted_cause_first(kernel):
    _, _, _, planted, _, problem, *_ = kernel.read_text().replace(",", "").replace(":", "").split()
    found = json.loads(run("profile", kernel.with_name(problem), kernel, "--json").stdout)
    if planted == "stalls" and "nsight-compute" not in found["instruments"]:
        pytest.skip("stalls need a GPU's counters")
    assert found["findings"][0]["analysis"] == planted


def test_the_official_mcp_client_drives_every_tool(tmp_path):
    mcp = pytest.importorskip("mcp")
    problem = str(problem_in(tmp_path, "print('noise'); return x.amax(-1)", "16, 1024"))
    kernel, file, called = str(PROBLEM.with_suffix(".cu")), str(tmp_path / "run.jsonl"), set()

    async def drive():
        server = mcp.StdioServerParameters(
            command=sys.executable, args=["-m", "warpsmith", "mcp"], env=os.environ | ENVIRONMENT
        )
        async with mcp.Client(server) as client:

            async def call(tool, **arguments):
                called.add(tool)
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else result.structured_content

            assert "kernel " in (await call("explain", problem=problem, show=["schedule"]))["parts"][0]["schedule"]
            assert (await call("check", kernel=kernel, inputs=["f32[2, 64]"], outputs=["f32[2]"]))["outcome"] == "clean"
            assert (await call("judge", problem=problem, candidate=kernel, quick=True))["outcome"] == "accepted"
            assert (await call("profile", problem=problem, candidate=kernel))["kernels"][0]["name"] == "row_max"
            assert (await call("find_skills", words="wgmma"))["skills"][0]["name"] == "use-tensor-cores"
            assert (await call("optimize", problem=problem, run=file))["outcome"] == "accepted"
            assert "# The current code" in (await call("ask", run=file))["asks"][0]["prompt"]
            assert await call("tell", run=file, text=DROPS_NAN, note="--help") == {"node": 1}
            await call("optimize", problem=problem, run=file)
            node = await call("tree", run=file, node=1)
            assert (node["note"], node["verdict"]["outcome"]) == ("--help", "rejected")
            assert "can't open the run --help" in await call("ask", run="--help")
            assert "--count" in await call("ask", run=file, count=0)
            assert called == {tool.name for tool in (await client.list_tools()).tools}

    asyncio.run(asyncio.wait_for(drive(), 300))


def test_a_triton_candidate_may_call_tritons_own_functions_with_no_gpu(tmp_path):
    pytest.importorskip("triton")
    folder = ROOT / "tests" / "corpus" / "softmax"
    source = (folder / "right_triton.py").read_text()
    (tmp_path / "k.py").write_text(source.replace("tl.max(row, 0))", "tl.max(row, 0)) + tl.zeros([BLOCK], tl.float32)"))
    assert run("judge", folder / "problem.py", tmp_path / "k.py", "--quick", "--device", "sim").exit_code == 0
