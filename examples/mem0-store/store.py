"""A memory store for ibex-context, on mem0 with a local embedding model. It calls no LLM.

    pip install -r requirements.txt
    python store.py FOLDER [PORT]

POST /memories takes {"user_id": …, "content": …}, and POST /delete a "memory_id" in place of the
content. Add an "org_id" if your calls have one. POST /search is what ibex-context calls. It listens
on loopback, and wants IBEX_CONTEXT_MEMORY_API_TOKEN as a bearer token if that is set.

A deleted memory would stay in the conversations that have it, so /delete also calls `Forget`, with
the `ibex-context` command. That reads IBEX_CONTEXT_GRPC_ADDR and IBEX_CONTEXT_GRPC_SERVICE_TOKEN.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from hashlib import sha256
from hmac import compare_digest
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from inspect import signature
from pathlib import Path
from threading import Lock
from typing import Any

from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

MODEL, DIMENSIONS = "Xenova/all-MiniLM-L6-v2", 384
TOKEN = os.environ.get("IBEX_CONTEXT_MEMORY_API_TOKEN", "")


class ForgetError(Exception):
    pass


class Store:
    def __init__(self, folder: Path) -> None:
        os.environ.update(MEM0_TELEMETRY="False", MEM0_DIR=str(folder))
        from mem0 import Memory  # it reads those as it is imported

        TextEmbedding.add_custom_model(
            MODEL, PoolingType.MEAN, True, ModelSource(hf=MODEL), DIMENSIONS
        )
        vectors = {"path": str(folder / "vectors"), "embedding_model_dims": DIMENSIONS}
        self._lock = Lock()  # the local vector store is not for several threads
        self._mem0 = Memory.from_config(
            {
                "embedder": {"provider": "fastembed", "config": {"model": MODEL}},
                "vector_store": {"provider": "qdrant", "config": vectors | {"on_disk": True}},
                "llm": {"provider": "openai", "config": {"api_key": "never used"}},
            }
        )
        self.search("", "The first search loads the models.", 1)

    def add(self, user_id: str, content: str, org_id: str = "") -> dict[str, Any]:
        with self._lock:
            return self._mem0.add(content, user_id=_as_mem0s(org_id, user_id), infer=False)

    def delete(self, user_id: str, memory_id: str, org_id: str = "") -> dict[str, Any]:
        """It is safe to repeat, as a caller should if `Forget` fails."""
        with self._lock:
            if (self._mem0.get(memory_id) or {}).get("user_id") == _as_mem0s(org_id, user_id):
                self._mem0.delete(memory_id)
        owner = [f"--org-id={org_id}", f"--user-id={user_id}"]
        try:
            subprocess.run(["ibex-context", "forget", *owner], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise ForgetError from error
        return {}

    def search(self, user_id: str, query: str, limit: int, org_id: str = "") -> dict[str, Any]:
        whose = {"user_id": _as_mem0s(org_id, user_id)}
        with self._lock:
            found = self._mem0.search(query, top_k=limit, filters=whose)
        pairs = ((one["memory"], one["score"]) for one in found["results"])
        return {"results": [{"content": text, "score": score} for text, score in pairs]}


def _as_mem0s(org_id: str, user_id: str) -> str:
    """To mem0, `*` is every user, and white space is trimmed or refused."""
    return "".join(sha256(one.encode()).hexdigest() for one in [org_id] * bool(org_id) + [user_id])


class Handler(BaseHTTPRequestHandler):
    store: Store

    def do_POST(self) -> None:
        store = self.store
        actions = {"/memories": store.add, "/delete": store.delete, "/search": store.search}
        action = actions.get(self.path)
        offered = self.headers.get("Authorization", "")
        if TOKEN and not compare_digest(offered.encode(), f"Bearer {TOKEN}".encode()):
            self.send_error(HTTPStatus.UNAUTHORIZED)
        elif not action:
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self._answer(action)

    def _answer(self, action: Callable[..., dict[str, Any]]) -> None:
        wanted = signature(action)
        try:
            fields = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            for name, value in wanted.bind(**fields).arguments.items():
                if not isinstance(value, wanted.parameters[name].annotation):
                    raise TypeError
        except (TypeError, ValueError):
            names = ", ".join(wanted.parameters).replace("org_id", "org_id if any")
            self.send_error(HTTPStatus.BAD_REQUEST, f"send a JSON object with {names}")
            return
        try:
            reply = action(**fields)
        except ForgetError:
            self.send_error(HTTPStatus.BAD_GATEWAY, "deleted, but Forget failed")
        except Exception as error:  # its message may quote a memory
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR, f"mem0 raised {type(error).__name__}")
        else:
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())


if __name__ == "__main__":
    if not 2 <= len(sys.argv) <= 3:
        sys.exit(__doc__)
    Handler.store, port = Store(Path(sys.argv[1])), int(sys.argv[2]) if sys.argv[2:] else 8765
    print(f"IBEX_CONTEXT_MEMORY_SEARCH_URL=http://127.0.0.1:{port}/search", flush=True)
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
