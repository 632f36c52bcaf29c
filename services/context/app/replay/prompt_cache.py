"""A provider's prompt cache, simulated by the documented rule of the model's family.

A prompt is a list of blocks: the tools, and then each text or file of each item. Every
conversation starts cold.
"""

from itertools import islice
from os.path import commonprefix
from typing import NamedTuple

from ..apis import find_api, read_body
from ..apis.api import Api, Layout
from ..apis.body import Body, JsonText, decode_again, encode
from ..apis.common_parts import is_long_lived
from ..apis.parts import Breakpoint, Media, Part, Reasoning, Text, leaves
from ..billing import Billing
from ..billing.usage import Usage
from ..chat.breakpoints import has_expired, lifetime_of
from ..tokens.families import Family
from ..tokens.models import ModelTable
from .recordings import shared_start, split

_LOOK_BACK = 20  # parts before a breakpoint, at which an earlier request's entry is still found


class _Block(NamedTuple):
    text: str
    tokens: int
    has_breakpoint: bool = False
    ends_part: bool = True
    is_long_lived: bool = False


class _Frame(NamedTuple):
    """What a body has besides its items."""

    text: bytes
    model: str
    billing: Billing
    layout: Layout
    blocks: list[_Block]


class PromptCache:
    """For one conversation's requests, in order. It does work only for what has changed."""

    def __init__(self, models: ModelTable, api: str) -> None:
        self._models, self._api = models, find_api(api)
        self._entries: set[int] = set()
        self._implied: set[int] = set()
        self._time, self._lifetime = 0.0, 0
        self._blocks_of: dict[bytes, list[_Block]] = {}
        self._frame: _Frame | None = None
        # Of the last request: its items and where each starts, its blocks and where each ends.
        self._items, self._starts = list[bytes](), [0]
        self._blocks, self._ends, self._keys = list[_Block](), [0], [0]
        self._marks: list[int] = []

    def empty_twin(self) -> "PromptCache":
        """Another cache, which shares the work of counting."""
        twin = PromptCache(self._models, self._api.name)
        twin._blocks_of = self._blocks_of
        return twin

    def wait_until(self, time: float, *, may_expire: bool) -> None:
        """Only Claude's entries are known to expire."""
        if may_expire and has_expired(self._lifetime, self._time, time):
            self._entries.clear()
        self._time = time

    def send(self, text: JsonText | Body, model: str = "") -> Usage:
        """`model` is followed, and not the one that the body names."""
        return self.send_parts(*split(self._api, text, model), model)

    def send_parts(self, frame: bytes, items: list[bytes], model: str) -> Usage:
        start, kept, added = 0, 0, list[_Block]()
        if self._frame and self._frame[:2] == (frame, model):
            start = self._starts[kept := shared_start(self._items, items)]
        else:
            self._frame = self._read_frame(frame, model)
            self._starts, added = [len(self._frame.blocks)], list(self._frame.blocks)
        del self._starts[kept + 1 :]
        for data in items[kept:]:
            added += self._item(data, self._frame.billing)
            self._starts.append(start + len(added))
        shared = self._ends[start] + _shared_tokens(self._blocks[start:], added)
        self._items = items
        self._replace_from(start, added)
        family = self._frame.billing.family
        if family.caching == "prefix":
            return Usage(self._ends[-1], shared if shared >= family.shortest_cached else 0, 0)
        return self._by_breakpoints(family, self._frame.layout)

    def _read_frame(self, text: bytes, model: str) -> _Frame:
        api, body, layout = read_body(self._api.name, text, model)
        billing = Billing(self._models.resolve(name := model or layout.model), api.vendor)
        tools = api.tools(body)
        shown = encode([tool.definition for tool in tools.tools])
        if shown not in self._blocks_of:
            block = _Block(shown.decode(), billing.tools(tools), bool(tools.breakpoints))
            self._blocks_of[shown] = [block]
        system = self._item(encode(layout.system), billing) if layout.system else []
        blocks = [_Block(name, 0), *self._blocks_of[shown], *system]  # each model has its own cache
        return _Frame(text, model, billing, layout, blocks)

    def _item(self, data: bytes, billing: Billing) -> list[_Block]:
        if data not in self._blocks_of:
            self._blocks_of[data] = _item_blocks(self._api, data, billing)
        return self._blocks_of[data]

    def _replace_from(self, start: int, added: list[_Block]) -> None:
        """`_ends` and `_keys` have an entry ahead of the first block's."""
        del self._blocks[start:], self._ends[start + 1 :], self._keys[start + 1 :]
        self._marks = [at for at in self._marks if at < start]
        for block in added:
            self._marks += [len(self._blocks)] * block.has_breakpoint
            self._blocks.append(block)
            self._ends.append(self._ends[-1] + block.tokens)
            self._keys.append(hash((self._keys[-1], block.text)))

    def _by_breakpoints(self, family: Family, layout: Layout) -> Usage:
        blocks, ends, keys, marks = self._blocks, self._ends, self._keys, set(self._marks)
        is_long = layout.cache.is_long or blocks[max(marks, default=0)].is_long_lived
        self._lifetime = lifetime_of(family, is_long=is_long)
        if family.caching == "implied" or layout.cache.breakpoint:
            marks.add(len(blocks) - 1)
        if family.caching == "explicit":
            looked_at = _near(blocks, marks)
        else:
            self._implied.add(len(blocks) - 1)  # these stay where earlier requests had them
            looked_at = marks | self._implied
        places = (at + 1 for at in sorted(looked_at, reverse=True) if at < len(blocks))
        read = next((ends[at] for at in places if keys[at] in self._entries), 0)
        stored = [at + 1 for at in marks if ends[at + 1] >= family.shortest_cached]
        self._entries.update(keys[at] for at in stored)
        written = max((ends[at] for at in stored), default=read) - read
        return Usage(ends[-1], read, written, written * is_long)


def _shared_tokens(old: list[_Block], new: list[_Block]) -> int:
    tokens = 0
    for was, now in zip(old, new, strict=False):
        if was.text != now.text:
            shared = len(commonprefix([was.text, now.text]))
            return tokens + now.tokens * shared // max(1, len(now.text))
        tokens += now.tokens
    return tokens


def _near(blocks: list[_Block], breakpoints: set[int]) -> set[int]:
    near = set(breakpoints)
    for point in breakpoints:
        near.update(
            islice((at for at in reversed(range(point)) if blocks[at].ends_part), _LOOK_BACK)
        )
    return near


def _item_blocks(api: Api, data: bytes, billing: Billing) -> list[_Block]:
    """A breakpoint belongs to the block before it. The first block has the item's overheads."""
    reading = api.read(decode_again(data), "body")
    blocks: list[_Block] = []
    for part in reading.parts:
        for leaf in leaves([part]):
            if not isinstance(leaf, Breakpoint):
                text = f"{reading.role}: {_as_text(leaf)}"
                blocks.append(_Block(text, billing.parts([leaf]), ends_part=False))
            elif blocks:
                blocks[-1] = blocks[-1]._replace(
                    has_breakpoint=True, is_long_lived=is_long_lived(leaf.value)
                )
        if blocks:
            blocks[-1] = blocks[-1]._replace(ends_part=True)
    if blocks:
        overheads = billing.item(reading).tokens - sum(block.tokens for block in blocks)
        blocks[0] = blocks[0]._replace(tokens=blocks[0].tokens + overheads)
    return blocks


def _as_text(leaf: Part) -> str:
    if isinstance(leaf, Media):
        return leaf.data
    return str(leaf) if isinstance(leaf, Text) else leaf.text if isinstance(leaf, Reasoning) else ""
