import pytest

from ibex_context.assembly.oldest_first import Link, group_messages


def link(code):
    """s: system, u: user, a12: assistant with calls 1 and 2, t1: the result of call 1,
    c: a call with no id, f and r: results with no id.
    """
    kind, ids = code[0], code[1:]
    if kind in "ac":
        return Link("assistant", calls=list(ids) if kind == "a" else [""])
    return Link({"s": "system", "u": "user"}.get(kind, "tool"), answers=ids)


@pytest.mark.parametrize(
    ("conversation", "required", "dropped_in_order"),
    [
        ("", [], []),
        ("s u a u a s u", [0, 5, 6], [[1, 2], [3, 4]]),
        ("a u u a", [2, 3], [[0], [1]]),
        ("u a12 t1 t2 a3 t3 a4 t4", [0, 6, 7], [[1, 2, 3], [4, 5]]),
        ("u a u a r a r", [2, 5, 6], [[0, 1], [3, 4]]),
        ("u a f a f s", [0, 3, 4, 5], [[1, 2]]),
        ("a1 t1 a2 t2", [2, 3], [[0, 1]]),
        ("t1 t2 u", [2], [[0, 1]]),
        # Results that come late, or out of order, still go with their calls.
        ("u a1 a2 t2 t1", [0, 1, 4], [[2, 3]]),
        ("u a1 u t1", [1, 2, 3], [[0]]),
        ("u a1 u t1 a u", [5], [[0], [1, 2, 3, 4]]),
        ("u c c r a", [0, 4], [[1, 2, 3]]),
        ("u c a r", [0, 1, 2, 3], []),
        ("u c u r", [1, 2, 3], [[0]]),
        ("u c u a", [2, 3], [[0, 1]]),
        # A result whose call is missing holds on to no earlier answer.
        ("u a u f", [2, 3], [[0, 1]]),
        # Some providers number their calls afresh in each turn.
        ("u a1 t1 a1 t1", [0, 3, 4], [[1, 2]]),
    ],
)
def test_grouping(conversation, required, dropped_in_order):
    kept, optional = group_messages(dict(enumerate(map(link, conversation.split()))))
    assert kept == required
    assert [sorted(group) for group in optional] == dropped_in_order
