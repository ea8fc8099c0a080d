"""The judge over HTTP."""

import asyncio
import hmac
import json
from typing import Any, Literal

from fastapi import FastAPI, Request, Security
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from warpsmith import _engine
from warpsmith._engine import Error
from warpsmith.judging.entry import LevelName, Shapes
from warpsmith.workers.jobs import Options
from warpsmith.workers.judges import Judges, job_for, problem_file, record_of

_BODY_SECONDS = 30


class JudgeRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    problem: str = Field(min_length=1, description="The source of a KernelBench file, or a graph in text form.")
    candidate: str = Field(min_length=1, description="The candidate's source.")
    form: Literal["cuda", "ptx", "glsl", "python", "schedule"] = "cuda"
    level: LevelName = "full"
    shapes: Shapes = "any"


class Judgement(BaseModel):
    outcome: Literal["accepted", "rejected", "undecided", "invalid"]
    reason: str = Field(description="Why it was not accepted.")
    reward: float
    verdict: dict[str, Any] | None = Field(description="See docs/judge/verdicts.md; null if judging could not start.")


class Health(BaseModel):
    device: Literal["cuda", "vulkan", "sim"]
    workers: int
    queued: int = Field(description="Requests that are waiting or running.")
    max_queue: int
    max_request_bytes: int


class Refusal(BaseModel):
    error: str


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status, headers)


class _Guard:
    """Refuses a request before its body is read, or as soon as that passes the limit."""

    def __init__(self, app: ASGIApp, token: str, request_bytes: int) -> None:
        self._app, self._token, self._request_bytes = app, token, request_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, body = Request(scope, receive), bytearray()
        try:
            refusal = self._by_headers(request) or await asyncio.wait_for(self._read(receive, body), _BODY_SECONDS)
        except asyncio.TimeoutError:
            refusal = _refusal(408, f"the request did not arrive within {_BODY_SECONDS} s")
        if refusal:
            return await refusal(scope, receive, send)
        unread = [{"type": "http.request", "body": bytes(body)}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replay, send)

    def _by_headers(self, request: Request) -> JSONResponse | None:
        headers = request.headers
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.encode("latin-1"), self._token.encode()):
            return _refusal(401, "send the token as 'Authorization: Bearer TOKEN'", {"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > self._request_bytes:
            return self._too_large()
        if request.method == "POST" and not headers.get("content-type", "").lower().startswith("application/json"):
            return _refusal(415, "send JSON, with 'Content-Type: application/json'")
        return None

    async def _read(self, receive: Receive, body: bytearray) -> JSONResponse | None:
        while True:
            message = await receive()
            body += message.get("body", b"")
            if len(body) > self._request_bytes:
                return self._too_large()
            if not message.get("more_body"):
                return None

    def _too_large(self) -> JSONResponse:
        return _refusal(413, f"the request is larger than the limit of {self._request_bytes} bytes")


def application(judges: Judges, token: str, request_bytes: int, max_queue: int, timeout: float) -> FastAPI:
    app = FastAPI(
        title="warpsmith",
        summary="Judges GPU kernels.",
        version="1",
        description=f"A request may have {request_bytes} bytes, and {max_queue} may wait.",
        # These pages would load scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        dependencies=[Security(HTTPBearer(auto_error=False))],
    )
    app.add_middleware(_Guard, token=token, request_bytes=request_bytes)
    queued = 0

    @app.exception_handler(RequestValidationError)
    async def malformed(_: Request, error: RequestValidationError) -> JSONResponse:
        causes = [f"{'.'.join(map(str, cause['loc']))}: {cause['msg']}" for cause in error.errors()]
        return _refusal(422, "; ".join(causes)[:1000])

    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> JSONResponse:
        return _refusal(error.status_code, error.detail, dict(error.headers or {}))

    @app.get("/v1/health")
    async def health() -> Health:
        """The device, the load and the limits."""
        return Health(
            device=judges.pool.platform,
            workers=judges.pool.size,
            queued=queued,
            max_queue=max_queue,
            max_request_bytes=request_bytes,
        )

    refusals = {
        400: "The body can't be read",
        401: "The token is wrong",
        408: "The body came too slowly",
        413: "The request is too large",
        415: "It is not sent as JSON",
        422: "The request is malformed",
        500: "No worker can start",
        503: "The queue is full",
    }

    @app.post("/v1/judge", responses={code: {"model": Refusal, "description": text} for code, text in refusals.items()})
    async def judge(request: JudgeRequest) -> Judgement:
        """Answers when the verdict is ready. The problem runs as the service's user, and the candidate is confined."""
        nonlocal queued
        if queued >= max_queue:
            raise HTTPException(503, f"the queue is full, at its limit of {max_queue}", {"Retry-After": "1"})
        options = Options(request.level, request.shapes, timeout=timeout)
        job = job_for(problem_file(request.problem), request.candidate, request.form, options)
        queued += 1
        try:
            findings = await asyncio.shield(asyncio.wrap_future(judges.submit(job)))
        except Error as error:
            raise HTTPException(500, str(error)) from error
        finally:
            queued -= 1
        record = record_of(job, findings)
        reward = 0.0 if findings.get("blame") == "problem" else _engine.reward_of(record, [], 0.0, False)
        fields = {"outcome": record.outcome, "reason": record.reason, "reward": reward}
        return Judgement.model_validate(fields | {"verdict": json.loads(record.json).get("verdict")})

    return app
