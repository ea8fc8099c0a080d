import contextlib
import http.client
import json
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from suite_support import PROBLEM, RIGHT, WRONG, start

JSON = {"Content-Type": "application/json"}
CLIENTS = 32


@contextlib.contextmanager
def serving(*arguments, **variables):
    with start("serve", "--port", 0, "--device", "sim", "--workers", 1, "--json", *arguments, **variables) as process:
        try:
            started = json.loads(process.stdout.readline())
            yield urllib.parse.urlsplit(started["url"]).netloc, started["token_file"] and Path(started["token_file"])
        finally:
            process.kill()


@pytest.fixture(scope="module")
def address():
    with serving("--max-queue", CLIENTS, "--max-request-bytes", 10000) as address:
        yield address


def ask(address, path, body=None, headers=JSON):
    host, token_file = address
    headers = ({"Authorization": f"Bearer {token_file.read_text()}"} if token_file else {}) | headers
    with contextlib.closing(http.client.HTTPConnection(host, timeout=300)) as connection:
        connection.request(
            "GET" if body is None else "POST", path, json.dumps(body) if isinstance(body, dict) else body, headers
        )
        response = connection.getresponse()
        return response.status, json.load(response), response.headers


def test_it_holds_32_clients_and_refuses_the_next_at_once(address, tmp_path):
    held = f"import os, time\nwhile not os.path.exists({str(tmp_path / 'go')!r}):\n    time.sleep(0.01)\n{PROBLEM}"
    kernels = [f"{WRONG if n % 2 else RIGHT}// {n % 8}\n" for n in range(CLIENTS)]
    requests = [{"problem": held, "candidate": kernel, "level": "quick"} for kernel in kernels]
    with ThreadPoolExecutor(CLIENTS) as clients:
        answers = [clients.submit(ask, address, "/v1/judge", request) for request in requests]
        try:
            while ask(address, "/v1/health")[1]["queued"] < CLIENTS and not any(answer.done() for answer in answers):
                time.sleep(0.02)
            status, refusal, headers = ask(address, "/v1/judge", requests[0])
        finally:
            (tmp_path / "go").touch()
    assert (status, headers["Retry-After"], "limit of 32" in refusal["error"]) == (503, "1", True)
    judgements = [answer.result()[1] for answer in answers]
    assert [each["outcome"] for each in judgements] == ["accepted", "rejected"] * (CLIENTS // 2)
    assert (judgements[0]["reward"], judgements[0]["verdict"]["device"]) == (1, "sim")
    assert len({each["verdict"]["seed"] for each in judgements}) == 8
    assert ask(address, "/v1/health")[1]["queued"] == 0


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        ({"problem": PROBLEM, "candidate": "x" * 10000}, JSON, 413, "limit of 10000 bytes"),
        ([b" " * 6000] * 2, JSON, 413, "limit of 10000 bytes"),
        ({"problem": PROBLEM}, JSON, 422, "candidate: Field required"),
        ({"problem": PROBLEM, "candidate": RIGHT, "form": "hip"}, JSON, 422, "form"),
        ("{", JSON, 422, "JSON"),
        (b"\xff", JSON, 400, "parsing"),
        ({}, {"Content-Type": "text/plain"}, 415, "application/json"),
        ({}, JSON | {"Authorization": "Bearer "}, 401, "send the token"),
    ],
)
def test_what_is_past_a_limit_or_malformed_is_refused(address, body, headers, status, cause):
    got, refusal, _ = ask(address, "/v1/judge", body, headers)
    assert (got, cause in refusal["error"]) == (status, True), refusal


def test_it_describes_itself(address):
    description = ask(address, "/openapi.json")[1]
    assert {"200", "413", "503"} <= set(description["paths"]["/v1/judge"]["post"]["responses"])
    assert description["components"]["schemas"]["JudgeRequest"]["required"] == ["problem", "candidate"]


def test_it_makes_a_token_that_only_its_owner_can_read(address):
    host, token_file = address
    assert token_file.stat().st_mode & 0o777 == 0o600
    assert len(token_file.read_text()) >= 32
    assert ask((host, None), "/v1/health")[0] == 401


def test_a_token_may_be_given():
    with serving(WARPSMITH_TOKEN="sesame") as address:
        given = [{}, {"Authorization": "Bearer sésame"}, {"Authorization": "Bearer sesame"}]
        assert [ask(address, "/v1/health", None, headers)[0] for headers in given] == [401, 401, 200]
