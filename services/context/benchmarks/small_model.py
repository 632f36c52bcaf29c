"""SmolLM2-1.7B-Instruct from Hugging Face, converted for llama-server and rounded to 8 bits."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

from tests.support.llama_files import FOLDER
from tests.support.llama_server import write_llama
from tests.support.servers import program

NAME = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def model_file() -> Path:
    if (file := FOLDER / "smollm2-q8.gguf").exists():
        return file
    FOLDER.mkdir(parents=True, exist_ok=True)
    config, whole = _json("config.json"), file.with_name("smollm2-f16.gguf")
    write_llama(
        whole,
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        inner_width=config["intermediate_size"],
        heads=config["num_attention_heads"],
        tensors=_tensors(config),
        add_more=lambda writer: _add_settings(writer, config),
    )
    subprocess.run(
        [program("llama-quantize"), whole, file, "Q8_0"], check=True, capture_output=True
    )
    whole.unlink()
    return file


def _json(name: str) -> dict:
    return json.loads(Path(hf_hub_download(NAME, name)).read_text("utf-8"))


def _add_settings(writer: gguf.GGUFWriter, config: dict) -> None:
    tokenizer = _json("tokenizer.json")
    vocabulary, special = tokenizer["model"]["vocab"], {t["id"] for t in tokenizer["added_tokens"]}
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.NORMAL}
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types([kinds[number in special] for number in range(len(vocabulary))])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(_json("tokenizer_config.json")["chat_template"])


def _tensors(config: dict) -> Iterator[tuple[str, np.ndarray]]:
    data = np.memmap(hf_hub_download(NAME, "model.safetensors"), mode="r")
    start = 8 + int(data[:8].view("<u8")[0])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, entry in json.loads(bytes(data[8:start])).items():
        if "shape" not in entry:
            continue
        halves = data[start:][slice(*entry["data_offsets"])].view("<u2")  # bfloat16
        tensor = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates adjacent rows
            by_head = tensor.reshape(config["num_attention_heads"], 2, -1, tensor.shape[1])
            tensor = by_head.swapaxes(1, 2).reshape(tensor.shape)
        kind = np.float16 if tensor.ndim > 1 else np.float32
        yield names.get_name(name, try_suffixes=[".weight"]), np.array(tensor, kind)
