"""An OpenAI-compatible server on loopback that misbehaves on request."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

PROMPT_TOKENS, COMPLETION_TOKENS = 100, 7


class Reply(NamedTuple):
    status: int
    body: bytes = b"sorry"
    headers: dict | None = None


class Server(ThreadingHTTPServer):
    """`answer(situation)` gives a plan; or text for the message, bytes for the body, an HTTP status, a `Reply`, or
    seconds of dripping. What is in `script` is used up first."""

    request_queue_size = 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.script, self.requests, self.headers, self.key = answer, [], [], [], None
        self.key_is_for_chat_only = False
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock, self.busy, self.busiest, self.delay = threading.Lock(), 0, 0, 0
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def situations(self):
        return [request["messages"][-1]["content"] for request in self.requests]

    def stop(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.headers.append(str(self.headers))
        if self.has_bad_key or self.server.key_is_for_chat_only:
            return self.refuse_key()
        self.reply(200, b'{"data": [{"id": "oracle"}]}')

    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.has_bad_key:
            return self.refuse_key()
        with server.lock:
            server.requests.append(request)
            server.busy += 1
            server.busiest = max(server.busiest, server.busy)
            answer = server.script.pop(0) if server.script else server.answer(request["messages"][-1]["content"])
        time.sleep(server.delay)
        with server.lock:
            server.busy -= 1
        if self.path != "/v1/chat/completions" or request["model"] != "oracle":
            return self.reply(404, b"no such model")
        if isinstance(answer, Reply):
            return self.reply(*answer)
        if isinstance(answer, int):
            return self.reply(answer, b"sorry")
        if isinstance(answer, bytes):
            return self.reply(200, answer)
        if isinstance(answer, float):
            self.reply(200, b"", length=10**6)
            for _ in range(round(answer / 0.05)):
                self.wfile.write(b" ")
                time.sleep(0.05)
            return None
        content = answer if isinstance(answer, str) else json.dumps({"plan": answer})
        usage = {"prompt_tokens": PROMPT_TOKENS, "completion_tokens": COMPLETION_TOKENS}
        self.reply(200, json.dumps({"choices": [{"message": {"content": content}}], "usage": usage}).encode())

    @property
    def has_bad_key(self):
        return self.server.key and self.headers["Authorization"] != f"Bearer {self.server.key}"

    def refuse_key(self):
        self.reply(401, f"bad key: {self.headers['Authorization']}".encode())

    def reply(self, status, body, headers=None, length=None):
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
