"""Clients of language models, on the providers' own SDKs. A client makes one call and says how it went; waiting,
retrying and shortening are the engine's. The key stays in this module."""

import concurrent.futures
import contextlib
import importlib
import os
import re
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from warpsmith._engine import CallStatus, Completion, InputError, LanguageModel, Undecided

_GREETING_SECONDS = 20.0
_LONGEST_MESSAGE = 300
# What servers say of a prompt, or of a reply's allowance, that does not fit. They share no code for it.
_TOO_LONG = re.compile(r"context[ _](length|size|window)|too (long|large)|\d.*tokens|tokens.*\d", re.I)


class _Client:
    package: str
    class_name: str
    key_variable: str
    url_variable: str

    def __init__(self, model: str, url: str | None) -> None:
        self.model, self.url = model, url or os.environ.get(self.url_variable) or None
        self._key = os.environ.get(self.key_variable, "").strip()
        if self.url is None and not self._key:
            raise InputError(f"{model} needs a key in {self.key_variable}, or the --llm-url of a local server")
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{self.key_variable} holds characters that no key has")
        self._where = _host_of(self.url) if self.url else self.package
        try:
            self.sdk: Any = importlib.import_module(self.package)
        except ImportError as error:
            raise Undecided(f"--llm needs the package {self.package}: pip install 'warpsmith[llm]'") from error
        self.client = getattr(self.sdk, self.class_name)(api_key=self._key or "none", base_url=self.url, max_retries=0)

    def _call(self, system: str, user: str, most_tokens: int, seconds: float) -> tuple[str, int]:
        """The reply's text, and the tokens that were used."""
        raise NotImplementedError

    def _scrubbed(self, text: str) -> str:
        """Servers quote a key that they refuse. A very short one is a placeholder, and may well occur in code."""
        text = text.encode(errors="replace").decode()
        return text.replace(self._key, "[the key]") if len(self._key) >= 8 else text

    def _message(self, error: Any) -> str:
        body = getattr(error, "body", None)
        body = body.get("error", body) if isinstance(body, dict) else body
        said = body.get("message", body.get("detail", body)) if isinstance(body, dict) else body or error
        return " ".join(self._scrubbed(str(said)).split())[:_LONGEST_MESSAGE]

    def _refuse_key(self, error: Any) -> InputError:
        which = f"the key in {self.key_variable}" if self._key else f"a call with no {self.key_variable}"
        return InputError(f"{self._where} refused {which} (status {error.status_code})")

    def greet(self) -> None:
        """Finds a wrong key or address before any work is done. Listing models is free, and not every server can."""
        try:
            _within(_GREETING_SECONDS, lambda: self.client.models.list(timeout=_GREETING_SECONDS))
        except self.sdk.AuthenticationError as error:
            raise self._refuse_key(error) from None
        except self.sdk.APIConnectionError as error:
            if not isinstance(error, self.sdk.APITimeoutError):
                raise Undecided(f"can't reach {self._where}: {self._message(error.__cause__ or error)}") from None
        except Exception:
            return

    def complete(self, system: str, user: str, most_tokens: int, seconds: float) -> Completion:
        try:
            text, tokens = _within(seconds, lambda: self._call(system, self._scrubbed(user), most_tokens, seconds))
            return Completion(CallStatus.ANSWERED, self._scrubbed(text), max(0, min(int(tokens), 1 << 40)))
        except (self.sdk.APITimeoutError, concurrent.futures.TimeoutError):
            return Completion(CallStatus.TIMED_OUT, f"no reply within {seconds:.3g} s")
        except self.sdk.APIStatusError as error:
            return self._after_refusal(error)
        except self.sdk.APIError as error:
            return Completion(CallStatus.BUSY, self._message(error.__cause__ or error))
        except (AttributeError, LookupError, TypeError, ValueError):
            return Completion(CallStatus.BUSY, f"the reply of {self._where} is not in the API's form")

    def _after_refusal(self, error: Any) -> Completion:
        status, message = error.status_code, self._message(error)
        if status in (401, 403):
            raise self._refuse_key(error) from None
        if status == 413 or (status in (400, 422, 500) and _TOO_LONG.search(message)):
            return Completion(CallStatus.TOO_LONG, message)
        if (status < 500 and status not in (408, 409, 429)) or getattr(error, "code", None) == "insufficient_quota":
            raise InputError(f"{self._where} refused the call of {self.model} (status {status}): {message}") from None
        wait = 0.0
        with contextlib.suppress(KeyError, ValueError):
            wait = float(error.response.headers["retry-after"])
        return Completion(CallStatus.BUSY, f"status {status}: {message}", retry_after=wait)


class _OpenAI(_Client):
    package, class_name = "openai", "OpenAI"
    key_variable, url_variable = "OPENAI_API_KEY", "OPENAI_BASE_URL"

    def __init__(self, model: str, url: str | None) -> None:
        super().__init__(model, url)
        # OpenAI's newer models take only the second name, and some other servers only the first.
        self._limit = "max_tokens" if self.url else "max_completion_tokens"

    def _call(self, system: str, user: str, most_tokens: int, seconds: float) -> tuple[str, int]:
        messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
        try:
            reply = self.client.chat.completions.create(
                model=self.model, messages=messages, timeout=seconds, **{self._limit: most_tokens}
            )
        except self.sdk.BadRequestError as error:
            if self._limit != "max_tokens" or getattr(error, "code", None) != "unsupported_parameter":
                raise
            self._limit = "max_completion_tokens"
            return self._call(system, user, most_tokens, seconds)
        text = reply.choices[0].message.content if reply.choices else None
        return text or "", getattr(reply.usage, "total_tokens", None) or 0


class _Anthropic(_Client):
    package, class_name = "anthropic", "Anthropic"
    key_variable, url_variable = "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"

    def _call(self, system: str, user: str, most_tokens: int, seconds: float) -> tuple[str, int]:
        reply = self.client.messages.create(
            model=self.model,
            max_tokens=most_tokens,
            system=[{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}],
            messages=[{"role": "user", "content": user}],
            timeout=seconds,
        )
        kinds = ("input", "output", "cache_creation_input", "cache_read_input")
        tokens = sum(getattr(reply.usage, f"{kind}_tokens", None) or 0 for kind in kinds)
        return "".join(block.text for block in reply.content if block.type == "text"), tokens


def _host_of(url: str) -> str:
    """Without the password or the query that an address may have."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.hostname + (f":{parts.port}" if parts.port else "")
    raise InputError("a model's address is like http://127.0.0.1:8080/v1")


def _within(seconds: float, call: Callable[[], Any]) -> Any:
    """An SDK's time-out is for each read, so a server that trickles would never meet it."""
    result: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return result.result(seconds)


def connect(
    name: str, url: str | None = None, seconds_per_call: float = 600, reply_tokens: int = 16000
) -> LanguageModel:
    """`name` is anthropic:MODEL, openai:MODEL, or a model alone, which is Anthropic's if it starts with "claude"."""
    provider, colon, model = name.partition(":")
    if not colon or provider not in ("openai", "anthropic"):
        provider, model = "anthropic" if name.startswith("claude") else "openai", name
    if not model.strip():
        raise InputError("--llm takes a model's name")
    if not 0 < seconds_per_call <= 86400:
        raise InputError("a model's time-out must be above zero, and at most a day")
    client = (_Anthropic if provider == "anthropic" else _OpenAI)(model, url)
    client.greet()
    connected = LanguageModel(model, client.complete)
    connected.seconds_per_call, connected.reply_tokens = seconds_per_call, reply_tokens
    return connected
