"""A real llama-server on loopback, by default with a tiny model under a real tokenizer."""

import json
import os
import subprocess
from contextlib import contextmanager, suppress
from typing import NamedTuple

import gguf
import numpy as np

from tests.support.http_server import post
from tests.support.llama_files import llama_files
from tests.support.servers import free_port, program, wait_for

_WIDTH = 32


class OpenModel(NamedTuple):
    name: str
    vocabulary: str
    template: str


QWEN_2, QWEN_3, GEMMA, LLAMA = OPEN_MODELS = [
    OpenModel("Qwen/Qwen2.5-7B-Instruct", "qwen2", "Qwen-Qwen2.5-7B-Instruct"),
    OpenModel("Qwen/Qwen3.5-4B", "qwen35", "Qwen3.5-4B"),
    OpenModel("google/gemma-4-31B-it", "gemma-4", "google-gemma-4-31B-it"),
    OpenModel("meta-llama/Llama-3.1-8B-Instruct", "llama-bpe", "meta-llama-Llama-3.1-8B-Instruct"),
]


class LlamaServer(NamedTuple):
    port: int

    def call(self, path, body):
        status, _, text = post(f"http://127.0.0.1:{self.port}", path, body)
        assert status == 200, text
        return json.loads(text)

    def tokens(self, body):
        """The ids of a Chat body's prompt."""
        prompt = self.call("/apply-template", body)["prompt"]
        return self.call("/tokenize", {"content": prompt, "add_special": True})["tokens"]


@contextmanager
def tiny_server(model, window):
    """It counts, caches and refuses as it would with the real model, and answers nonsense."""
    template = llama_files() / f"{model.template}.jinja"
    with llama_server(
        _tiny_model(model.vocabulary), window, "--chat-template-file", template
    ) as one:
        yield one


@contextmanager
def llama_server(file, window, *flags):
    def is_ready():
        assert process.poll() is None
        with suppress(OSError):
            return post(f"http://127.0.0.1:{port}", "/health", b"", method="GET")[0] == 200

    port = free_port()
    command = [program("llama-server"), "--model", file, "--ctx-size", window, "--port", port]
    command += ["--host", "127.0.0.1", "--parallel", 1, "--temp", 0, "--jinja", "--offline", *flags]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet) as process:
        try:
            wait_for(is_ready, seconds=120)
            yield LlamaServer(port)
        finally:
            process.kill()


def write_llama(file, *, layers, width, inner_width, heads, tensors, add_more):
    """`add_more` is given the writer, for the tokenizer."""
    writer = gguf.GGUFWriter(partial := file.with_suffix(f".{os.getpid()}"), "llama")
    writer.add_context_length(131_072)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(inner_width)
    writer.add_head_count(heads)
    writer.add_layer_norm_rms_eps(1e-5)
    add_more(writer)
    for name, tensor in tensors:
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    partial.rename(file)


def _tiny_model(vocabulary):
    """One layer of random weights."""
    if (file := llama_files() / f"tiny-{vocabulary}.gguf").exists():
        return file
    fields = gguf.GGUFReader(llama_files() / f"ggml-vocab-{vocabulary}.gguf").fields

    def add_tokenizer(writer):
        for name, field in fields.items():
            if name.startswith("tokenizer.ggml."):
                writer.add_key_value(name, field.contents(), *field.types)

    square, row = (_WIDTH, _WIDTH), (_WIDTH,)
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    shapes = {"token_embd": (len(fields["tokenizer.ggml.tokens"].data), _WIDTH), "output_norm": row}
    shapes |= {f"blk.0.{name}": square for name in matrices}
    shapes |= {"blk.0.attn_norm": row, "blk.0.ffn_norm": row}
    rng = np.random.default_rng(0)
    tensors = {name: rng.standard_normal(shape, np.float32) / 50 for name, shape in shapes.items()}
    tensors["output_norm"][:] = 0  # so it always answers with the first token, which is valid text
    write_llama(
        file,
        layers=1,
        width=_WIDTH,
        inner_width=_WIDTH,
        heads=1,
        tensors=[(f"{name}.weight", tensor) for name, tensor in tensors.items()],
        add_more=add_tokenizer,
    )
    return file
