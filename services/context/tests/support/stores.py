"""The two stores, on loopback: a real Redis, and a stand-in that follows the memory API."""

import json
import socket
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import redis

from tests.support.servers import free_port, program, wait_for

ORG, AGENT = "0a6e1c1e-7d53-4c0b-9d0e-5f1b2c3d4e5f", "b7f0a2d4-1c3e-4a5b-8c7d-9e0f1a2b3c4d"
VERSION = "c1d2e3f4-a5b6-4c7d-8e9f-0a1b2c3d4e5f"
KEY = f"{ORG}:directive:{AGENT}"
SERVICE_TOKEN = "s3cr3t-service-token-" + "x" * 20
METADATA = (("x-ibex-context-service-token", SERVICE_TOKEN),)
API_TOKEN, PASSWORD = "s3cr3t-api-token", "s3cr3t-password"


def envelope(content="Be brief.", **fields):
    base = {"v": 1, "content": content, "injection_mode": "system_first", "version_id": VERSION}
    return json.dumps(base | fields)


def result(memory_id, similarity=0.5, **fields):
    memory = {
        "id": memory_id,
        "org_id": ORG,
        "agent_id": AGENT,
        "content": f"About {memory_id}.",
        "category": "factual",
        "confidence": 1,
        "status": "active",
        "created_at": "2026-01-02T03:04:05Z",
    }
    return {"similarity": similarity, "rank": 1, "source": "vector", "memory": memory | fields}


class Redis:
    def __init__(self, name="redis"):
        self._program, self.port = f"{name}-server", free_port()
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def __enter__(self):
        options = {"bind": "127.0.0.1", "port": self.port, "requirepass": PASSWORD, "save": ""}
        flags = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        self.process = subprocess.Popen([program(self._program), *flags], stdout=subprocess.DEVNULL)
        self.client = redis.Redis.from_url(self.url)
        wait_for(self._answers)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.kill()
        self.process.wait()

    start, stop = __enter__, __exit__

    def _answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


class MemoryService:
    """`replies` maps "hot" and "search" to a list of results, or to (status, headers, body).

    A lookup waits `delays[name]` seconds first, or until `reset`. The next `hang_ups` requests
    get their connection closed instead of a reply.
    """

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.released = threading.Event()
        self.reset()

    def reset(self):
        self.released.set()
        self.released = threading.Event()
        self.replies = {"hot": [result("hot")], "search": [result("cold")]}
        self.delays, self.requests, self.barrier = {}, [], None
        self.headers, self.hang_ups = [], 0

    def __enter__(self):
        self.connections = []
        self._server = _HttpServer(("127.0.0.1", self.port), _Handler)
        self._server.service = self
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    start, stop = __enter__, __exit__


class _HttpServer(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *_):
        """A client that has given up closes its connection, which is expected."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.service.connections.append(self.connection)

    def do_GET(self):
        self._answer("hot", dict(parse_qsl(urlsplit(self.path).query)))

    def do_POST(self):
        self._answer("search", json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def _answer(self, name, arguments):
        service = self.server.service
        if service.hang_ups:
            service.hang_ups -= 1
            self.close_connection = True
            return
        service.headers.append(self.headers)
        service.requests.append((name, arguments))
        reply = service.replies[name]
        if urlsplit(self.path).path != f"/v1/memories/{name}":
            reply = 404, {}, b"{}"
        elif [self.headers[key] for key in ("Authorization", "X-Ibex-Org-Id", "Accept")] != [
            f"Bearer {API_TOKEN}",
            ORG,
            "application/json",
        ]:
            reply = 403, {}, b'{"detail": {"code": "FORBIDDEN"}}'
        elif isinstance(reply, list):
            reply = 200, {}, json.dumps({"data": {"results": reply}}).encode()
        if service.barrier:
            service.barrier.wait()
        service.released.wait(service.delays.get(name, 0))
        status, headers, body = reply
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def store_settings(redis, memories, **overrides):
    return {
        "grpc_service_token": SERVICE_TOKEN,
        "redis_url": redis.url,
        "memory_base_url": memories.url,
        "memory_api_token": API_TOKEN,
        **overrides,
    }
