"""Remembers the memories that each turn of a conversation was given, and its last call.

A client sends its own history, which lacks our edits, so a memory would otherwise last one turn.
Each call writes one `Entry`, with all that the next call needs. That call finds it by what has been
said so far, as `page.py` explains. An edited or regenerated turn finds an earlier turn's entry.

The journal is read once before the work, and written once after it. It is only ever a help: a call
that finds nothing is prepared as if it were the first that we had seen.

A store knows nothing of that. It answers a `Question`, takes an `Update`, and forgets an owner.
"""
