"""Budgets and control tokens with tokenizers other than OpenAI's, whose counts may not add up."""

import html
import json
import random
import string

import pytest
import tokenizers
import toktok
from huggingface_hub import hf_hub_download

from ibex_context import (
    AssembleRequest,
    ContextAssembler,
    ContextError,
    Message,
    ScoredMemory,
    ToolCall,
)
from tests.support.samples import SAMPLES, excerpt
from tests.support.servers import Server

CONTROL = {"<s>": True, "</s>": True, "[INST]": True, "[/INST]": True, "<think>": False}
LOOK_ALIKES = ["＜s＞", "［INST］", "<ｓ>", "<THINK>", "<<s>s>", "[[INST]INST]", "<|a[INST]|>"]
# Pieces that span a line break or a space, so that joined texts count differently from their parts.
MERGES = [
    "\n\n",
    ".\n",
    "\nu",
    "\nus",
    ">\n",
    ">\n<",
    "▁t",
    "▁th",
    "▁the",
    ":▁",
    "r:▁",
    "me",
    "\n\n<",
]


def sentencepiece(model, normalizer, pre_tokenizer=None):
    """A small tokenizer.json with byte fallback, laid out as Llama's and Mistral's are."""
    pieces = ["<unk>", *CONTROL, "▁▁▁", *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", "\n", *string.ascii_letters, *string.digits, *string.punctuation, *MERGES]
    if model == "BPE":
        splits = ([m[:at], m[at:]] for m in MERGES for at in range(1, len(m)))
        merges = [pair for pair in splits if set(pair) <= set(pieces)]
        vocabulary = {"vocab": {p: n for n, p in enumerate(pieces)}, "merges": merges}
        vocabulary["unk_token"] = "<unk>"
    else:
        vocabulary = {"vocab": [[piece, -1.0] for piece in pieces], "unk_id": 0}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip"], False)
    added = [
        {"id": pieces.index(token), "content": token, "special": special, **flags}
        | {"normalized": not special}
        for token, special in ({"<unk>": True} | CONTROL).items()
    ]
    return json.dumps(
        {
            "version": "1.0",
            "truncation": {"max_length": 8, "strategy": "LongestFirst", "stride": 0},
            "added_tokens": added,
            "normalizer": normalizer,
            "pre_tokenizer": pre_tokenizer,
            "model": {"type": model, "byte_fallback": True, **vocabulary},
        }
    )


@pytest.fixture(scope="module")
def models_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    spaces = [
        {"type": "Prepend", "prepend": "▁"},
        {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
    ]
    folded = {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"}]}
    metaspace = {
        "type": "Metaspace",
        "replacement": "▁",
        "prepend_scheme": "always",
        "split": False,
    }
    bpe = sentencepiece("BPE", {"type": "Sequence", "normalizers": spaces})
    (folder / "bpe.json").write_text(bpe)
    (folder / "unigram.json").write_text(sentencepiece("Unigram", folded, metaspace))
    real = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    (folder / "smollm2.json").symlink_to(real)
    entries = (f'{n} = {{ window = 2048, tokenizer = "{n}.json" }}\n' for n in FROM_FILES)
    (folder / "models.toml").write_text("".join(entries))
    return folder / "models.toml"


FROM_FILES = ["smollm2", "bpe", "unigram"]
BUNDLED = {"qwen3.5-27b": "qwen3.5", "gpt-oss-20b": "o200k_harmony"}


@pytest.fixture(scope="module")
def assembler(models_file):
    return ContextAssembler(models_file=models_file)


def reference(model, models_file):
    """The model's own way from text to ids, and its control tokens by id."""
    if model in BUNDLED:
        encoding = toktok._encoding(BUNDLED[model])
        control = {number: token for token, number in dict(encoding.special_tokens()).items()}
        return lambda text: encoding.encode_with_special(
            toktok._nfc(text) if "qwen" in model else text
        ), control
    own = tokenizers.Tokenizer.from_file(models_file.with_name(f"{model}.json")).compile()
    control = {number: token.content for number, token in own.added_tokens.items()}
    return lambda text: own.encode(text, add_special_tokens=False, truncation=None).ids, control


def seeded_fields(rng, control):
    def text():
        kinds = rng.choices(list(SAMPLES), k=2)
        token = rng.choice(rng.choice([control, control, LOOK_ALIKES, ["", " ", "\n"]]))
        return excerpt(rng, kinds[0], 60) + token + excerpt(rng, kinds[1], 60)[: rng.randrange(9)]

    messages = []
    for number in range(rng.randrange(8)):
        call = ToolCall(f"c{number}", text(), text())
        messages.append(Message("user", text(), name=rng.choice(["", "", "INST"])))
        messages.append(Message("assistant", text(), tool_calls=[call]))
        messages.append(Message("tool", text(), tool_call_id=call.id))
    return {
        "directive": rng.choice(["", "Be brief."]),
        "recent_messages": messages,
        "memories": [
            ScoredMemory(f"{n}{rng.choice(control)}", text(), rng.choice(control), rng.random())
            for n in range(rng.randrange(8))
        ],
        "tool_schemas": [text() for _ in range(rng.randrange(3))],
        "available_tokens": rng.choice([0, 0, 400]),
        "nonce": "N",
    }


@pytest.mark.parametrize("model", [*FROM_FILES, *BUNDLED])
def test_the_count_is_exact_the_limit_holds_and_no_control_token_appears(
    assembler, models_file, model
):
    encode, control = reference(model, models_file)
    trimmed = 0
    for seed in range(150):
        rng = random.Random(seed)
        fields = seeded_fields(rng, list(control.values())) | {"model": model}
        whole = assembler.assemble(AssembleRequest(**fields, max_context_tokens=10**6))
        limit = max(1, whole.tokens_used - rng.choice([0, 1, 2, rng.randrange(600)]))
        try:
            result = assembler.assemble(AssembleRequest(**fields, max_context_tokens=limit))
        except ContextError as error:
            limit = int(error.details["tokens_needed"])
            result = assembler.assemble(AssembleRequest(**fields, max_context_tokens=limit))
        ids = encode(result.assembled_context)
        assert result.tokens_exact
        assert result.tokens_used == len(ids) <= limit, f"seed {seed}"
        assert result.memory_tokens <= (fields["available_tokens"] or limit)
        assert [control[number] for number in ids if number in control] == [], f"seed {seed}"
        trimmed += result.tokens_used < whole.tokens_used
    assert trimmed > 50


@pytest.mark.parametrize(
    ("model", "shown"),
    [
        ("bpe", "&lt;think> &#91;INST] <tool_call> <b> [1]"),
        ("qwen3.5-27b", "&lt;think> [INST] &lt;tool_call> <b> [1]"),
        ("gpt-4o", "<think> [INST] <tool_call> <b> [1]"),
    ],
)
def test_only_the_models_own_tokens_are_escaped(assembler, model, shown):
    text = html.unescape(shown)
    request = AssembleRequest(model=model, recent_messages=[Message("user", text)])
    assert assembler.assemble(request).assembled_context == f"user: {shown}"


def test_a_lone_surrogate_is_a_clear_error(assembler):
    with pytest.raises(ContextError, match="lone surrogate"):
        assembler.assemble(AssembleRequest(model="smollm2", directive="\ud800"))


def test_a_server_counts_with_the_file_beside_its_models_file(models_file):
    encode, _ = reference("smollm2", models_file)
    with Server(models_file=models_file, cwd="/") as server:
        reply = server.assemble(model="smollm2-135m", directive='{"id": 20261225}')
    assert (reply.encoding, reply.tokens_exact, reply.token_limit) == ("smollm2", True, 1548)
    assert reply.tokens_used == len(encode(reply.assembled_context))
