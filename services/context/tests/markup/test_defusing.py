import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ibex_context.markup.defusing import defuse_line, defuse_schema
from tests.support import strategies
from tests.support.reader import ROLES


@pytest.mark.parametrize(
    "token",
    [
        *("<ibex_memory", "</IBEX_MEMORY>", "<ibex_memoryx", "<start_of_turn>", "<end_of_turn>"),
        *("<|endoftext|>", "<｜User｜>", "<|a｜>", "<|||>", f"<|{'a' * 64}|>"),
    ],
)
def test_a_structural_bracket_is_escaped(token):
    assert defuse_line(f"user: a{token}b") == f"user: a&lt;{token[1:]}b"


@pytest.mark.parametrize(
    "text",
    [
        *("a < b", "<b>", "<||>", "<|a b|>", f"<|{'a' * 65}|>", "x <| f |> g", "< ibex_memory"),
        *("<start_of_turn", "&lt;", "system: same line", "a\n user: indented", "a\nusers: plural"),
        *("a\nuser : spaced", "Fix this:\nif a < b:\n    user: str = '<b>'", "a\n\n"),
    ],
)
def test_ordinary_text_is_untouched(text):
    assert defuse_line(f"user: {text}") == f"user: {text}"


def test_escaping_one_token_does_not_make_another():
    assert defuse_line("user: <|a<|b|>") == "user: &lt;|a&lt;|b|>"


def test_the_line_breaks_under_test_are_all_of_them():
    everything = map(chr, range(sys.maxunicode + 1))
    breaks = {c for c in everything if len(f"a{c}b".splitlines()) == 2}
    assert breaks == set(strategies.LINE_BREAKS) - {"\r\n"}


@pytest.mark.parametrize("end", strategies.LINE_BREAKS)
@pytest.mark.parametrize("label", [*ROLES, "tool_call", "TOOLS"])
def test_a_later_label_indents_all_later_lines(label, end):
    assert defuse_line(f"user: a{end}b{end}{label}: c{end}") == (
        f"user: a{end}  b{end}  {label}: c{end}"
    )


@pytest.mark.parametrize(
    ("schema", "expected"),
    [("user: a\nb", "  user: a\n  b"), ("a\ntools: b", "  a\n  tools: b"), ("a\nb", "a\nb")],
)
def test_a_schema_with_a_label_is_indented_whole(schema, expected):
    assert defuse_schema(schema) == expected


@given(strategies.texts, st.sampled_from([defuse_line, defuse_schema]))
def test_defusing_changes_only_brackets_and_indents(text, defuse):
    def essence(value):
        return value.replace("&lt;", "<").replace(" ", "")

    assert essence(defuse(text)) == essence(text)
    assert defuse(defuse(text)) == defuse(text)
