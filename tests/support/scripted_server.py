"""A loopback server that speaks OpenAI's chat API and says what a test tells it to."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """A response other than a plain reply."""

    status: int
    body: dict | bytes
    headers: dict = field(default_factory=dict)


def error(status, code=None, message="Something went wrong.", **headers):
    body = {"error": {"message": message, "type": code, "param": None, "code": code}}
    return Raw(status, body, {name.replace("_", "-"): value for name, value in headers.items()})


def completion(text, finish_reason="stop", **message):
    choice = {"index": 0, "finish_reason": finish_reason}
    choice["message"] = {"role": "assistant", "content": text, **message}
    usage = {"prompt_tokens": 50, "completion_tokens": 2, "total_tokens": 52}
    return Raw(
        200,
        {"id": "1", "object": "chat.completion", "model": "m", "choices": [choice], "usage": usage},
    )


def flaky(respond, *, share=0.3, hang=1.0):
    """`respond`, but a share of requests fail. Which ones depends on the prompt and the attempt."""
    attempts = Counter()

    def sometimes(prompt):
        attempts[prompt] += 1
        dice = random.Random(f"{attempts[prompt]} {prompt}")
        if dice.random() >= share:
            return respond(prompt)
        fault = dice.choice(list(faults))
        sometimes.faults[fault] += 1
        time.sleep(hang if fault == "hang" else 0)
        return faults[fault]

    soon = {"retry-after-ms": 10}
    faults = {
        "429": error(429, "rate_limit_exceeded", **soon),
        "500": error(500, **soon),
        "hang": error(504),
        "cut off": Raw(200, b'{"choices": [{"message": {"cont', soon),
        "no choices": Raw(200, {"choices": []}, soon),
        "html": Raw(200, b"<html>Gateway</html>", soon | {"content-type": "text/html"}),
    }
    sometimes.faults = Counter()
    return sometimes


class ScriptedServer(ThreadingHTTPServer):
    """`respond(prompt)` returns the reply's text or a `Raw`.

    `requests` holds each call's JSON body, and `headers` its headers.
    """

    request_queue_size = 256

    def __init__(self, respond=lambda prompt: "ok", port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond = respond
        self.requests = []
        self.headers = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Tests kill their clients on purpose."""

    @property
    def prompts(self):
        return list(map(self.prompt_of, self.requests))

    def prompt_of(self, request):
        if "prompt" in request:
            return "".join(request["prompt"])
        return (request.get("messages") or request["input"])[-1]["content"]

    def answer(self, path, request):
        response = self.respond(self.prompt_of(request))
        return response if isinstance(response, Raw) else completion(response)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(Raw(200, {"object": "list", "data": []}))

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(request)
        self.server.headers.append(self.headers)
        self._send(self.server.answer(self.path, request))

    def _send(self, response):
        body = (
            response.body
            if isinstance(response.body, bytes)
            else json.dumps(response.body).encode()
        )
        headers = {
            "content-type": "application/json",
            "content-length": len(body),
            **response.headers,
        }
        with suppress(ConnectionError):
            self.send_response(response.status)
            for name, value in headers.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)
        self.close_connection |= int(headers["content-length"]) > len(body)

    def log_message(self, *_):
        pass
