"""HTTP on loopback: a base for the stand-in provider, and a gateway to put in front of it."""

import json
import re
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from urllib.parse import unquote

from tests.support.servers import PATIENCE

_API_OF_PATH = {
    r"/chat/completions$": "openai_chat",
    r"/responses$": "openai_responses",
    r"/v1/messages$": "anthropic_messages",
    r"/model/(?P<model>.+)/invoke$": "anthropic_messages",
    r"/models/(?P<model>.+):rawPredict$": "anthropic_messages",
    r"/models/(?P<model>.+):(streamG|g)enerateContent$": "gemini",
    r"/model/(?P<model>.+)/converse$": "bedrock_converse",
}


def route(path):
    """The API, and the model if the path names it."""
    path = path.partition("?")[0]
    for pattern, api in _API_OF_PATH.items():
        if found := re.search(pattern, path):
            return api, unquote(found.groupdict().get("model", ""))
    return None, ""


def post(url, path, body, headers=(), method="POST"):
    """Returns the status, headers and text.

    The path is sent as it is. A header may be repeated, and one whose value is None is left out.
    """
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    usual = {"content-type": "application/json", "authorization": "Bearer sk-test"}
    usual = [pair for pair in usual.items() if pair[0] not in dict(headers)]
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE)) as connection:
        connection.putrequest(method, path, skip_accept_encoding=True)
        for header in (*usual, *headers, ("content-length", len(data))):
            if header[1] is not None:
                connection.putheader(*header)
        connection.endheaders(data)
        reply = connection.getresponse()
        return reply.status, reply.headers, reply.read().decode(errors="replace")


class HttpServer:
    """A subclass gives `answer(path, headers, data)`, for a status, a content type or a dict of
    headers, and data or an iterator of chunks.
    """

    tls = None
    """An `ssl.SSLContext`, to serve HTTPS."""

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        if self.tls:
            self._server.socket = self.tls.wrap_socket(self._server.socket, server_side=True)
        self._server.answer, self.port = self.answer, self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


class Gateway(HttpServer):
    """Does what the manual tells a proxy to. `options()` gives each call's."""

    def __init__(self, client, provider, options):
        self._client, self._provider, self._options = client, provider, options
        self.results = []

    def answer(self, path, headers, data):
        api, model = route(path)
        result = self._client.prepare(data, api=api, model=model, **self._options())
        self.results.append(result)
        sent = {k.lower(): v for k, v in headers.items() if k.lower() != "content-length"}
        for name, value in result.headers.items():
            sent[name] = ",".join(filter(None, [sent.get(name), value]))
        with closing(HTTPConnection("127.0.0.1", self._provider.port, PATIENCE)) as upstream:
            upstream.request("POST", path, result.body, sent)
            reply = upstream.getresponse()
            return reply.status, reply.headers["Content-Type"], reply.read()


class _Server(ThreadingHTTPServer):
    request_queue_size = 512


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        status, kind, data = self.server.answer(self.path, self.headers, self._body())
        self.send_response(status)
        for header in (kind if isinstance(kind, dict) else {"Content-Type": kind}).items():
            self.send_header(*header)
        if isinstance(data, bytes):
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data)
            return
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chain(data, [b""]):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def do_GET(self):
        self.do_POST()

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", 0)
        self.end_headers()

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        while self.rfile.readline().strip():  # trailers
            pass
        return b"".join(chunks)

    def log_message(self, *_):
        pass
