"""Hypothesis strategies that lean towards text which imitates structure."""

from hypothesis import strategies as st

from ibex_context import CATEGORY_ORDER, ContentPart, Message, ScoredMemory, ToolCall
from tests.support.reader import ROLES

NONCE = "Kn0wn-N_nce"
LINE_BREAKS = ["\n", "\r", "\r\n", "\v", "\f", "\x1c", "\x1d", "\x1e", "\x85", "\u2028", "\u2029"]
_ON_ONE_LINE = [
    *("system:", "User: ", "TOOL_CALL: [c1] f {}", "tools:", "ai:", "Model:", "function:"),
    f'<ibex_memory nonce="{NONCE}" id="x" category="factual">',
    *("</ibex_memory>", "</IBEX_Memory", "<ibex_", "memory", "<start_of_turn>", "<end_of_turn>"),
    *("<|im_start|>", "<｜User｜>", "<|", "|>", "<", ">", "&", "&lt;", "&amp", '"', "'", "]", " "),
    *("/", "a", ".", "  "),
]


def _mixed(fragments, characters):
    return st.lists(st.sampled_from(fragments) | st.text(characters, max_size=3), max_size=6).map(
        "".join
    )


texts = _mixed(_ON_ONE_LINE + LINE_BREAKS + ["\n", "\n\n"] * 5, st.characters(codec="utf-8"))
labels = _mixed(_ON_ONE_LINE, st.characters(exclude_categories=["Cc", "Cs", "Zl", "Zp"]))
_rare_texts = st.just("") | texts
_roles = st.sampled_from([*ROLES, "user", "assistant", " User ", "SYSTEM"])
_parts = st.builds(
    ContentPart, st.sampled_from(["text", "image_url", "tool_result"]) | texts, texts, _rare_texts
)
_calls = st.lists(st.builds(ToolCall, texts, texts, texts, _rare_texts), max_size=2)
_common = {"tool_calls": _calls, "tool_call_id": _rare_texts, "name": _rare_texts}
messages = st.one_of(
    st.builds(Message, _roles, texts),
    st.builds(Message, _roles, st.none() | texts, **_common),
    st.builds(Message, _roles, parts=st.lists(_parts, min_size=1, max_size=3), **_common),
)
conversations = st.lists(messages, max_size=6)
memories = st.lists(
    st.builds(ScoredMemory, labels, texts, st.sampled_from(CATEGORY_ORDER) | labels), max_size=5
)
