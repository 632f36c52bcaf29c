"""A provider's prompt cache, simulated by the documented rule of the model's family.

A prompt is a list of blocks: the tools, and then each text or file of each item. Every
conversation starts cold.
"""

from dataclasses import replace
from itertools import accumulate, islice
from os.path import commonprefix
from typing import NamedTuple

from ..apis import read_body
from ..apis.api import Api
from ..apis.body import Body, JsonText, decode_again, encode
from ..apis.common_parts import is_long_lived
from ..apis.parts import Breakpoint, Media, Part, Reasoning, Text, leaves
from ..billing import Billing
from ..billing.usage import Usage
from ..chat.breakpoints import lifetime_of
from ..tokens.models import ModelTable

_LOOK_BACK = 20  # parts before a breakpoint, at which an earlier request's entry is still found


class _Block(NamedTuple):
    text: str
    tokens: int
    has_breakpoint: bool = False
    ends_part: bool = True
    is_long_lived: bool = False


class PromptCache:
    """For one conversation's requests, in order."""

    def __init__(self, models: ModelTable, api: str) -> None:
        self._models, self._api = models, api
        self._entries: set[int] = set()
        self._implied: set[int] = set()
        self._time, self._lifetime = 0.0, 0
        self._last: list[_Block] = []
        self._blocks_of: dict[bytes, list[_Block]] = {}

    def empty_twin(self) -> "PromptCache":
        """Another cache, which shares the work of counting."""
        twin = PromptCache(self._models, self._api)
        twin._blocks_of = self._blocks_of
        return twin

    def wait_until(self, time: float, *, may_expire: bool) -> None:
        """Only Claude's entries are known to expire. A time of 0 is not known."""
        if may_expire and self._time and 0 < self._lifetime < time - self._time:
            self._entries.clear()
        self._time = time

    def send(self, text: JsonText, model: str = "") -> Usage:
        """`model` is followed, and not the one that the body names."""
        api, body, layout = read_body(self._api, text, model)
        billing = Billing(self._models.resolve(model := model or layout.model), api.vendor)
        blocks = [_Block(model, 0), self._tools(api, body, billing)]  # each model has its own cache
        for data in [encode(layout.system), *layout.items] if layout.system else layout.items:
            if data not in self._blocks_of:
                self._blocks_of[data] = _item_blocks(api, data, billing)
            blocks += self._blocks_of[data]
        family = billing.family
        if family.caching == "prefix":
            return self._by_prefix(blocks, family.shortest_cached)
        breakpoints = {at for at, block in enumerate(blocks) if block.has_breakpoint}
        is_long = layout.long_cache or blocks[max(breakpoints, default=0)].is_long_lived
        self._lifetime = lifetime_of(family, is_long=is_long)
        if family.caching == "implied" or layout.breakpoint:
            breakpoints.add(len(blocks) - 1)
        if family.caching == "explicit":
            looked_at = _near(blocks, breakpoints)
        else:
            self._implied.add(len(blocks) - 1)  # these stay where earlier requests had them
            looked_at = breakpoints | {at for at in self._implied if at < len(blocks)}
        usage = self._by_breakpoints(blocks, breakpoints, looked_at, family.shortest_cached)
        return replace(usage, written_long=usage.written) if is_long else usage

    def _tools(self, api: Api, body: Body, billing: Billing) -> _Block:
        tools = api.tools(body)
        text = encode([tool.definition for tool in tools.tools])
        if text not in self._blocks_of:
            self._blocks_of[text] = [
                _Block(text.decode(), billing.tools(tools), bool(tools.breakpoints))
            ]
        return self._blocks_of[text][0]

    def _by_prefix(self, blocks: list[_Block], shortest: int) -> Usage:
        read = 0
        for old, new in zip(self._last, blocks, strict=False):
            if old.text != new.text:
                shared = len(commonprefix([old.text, new.text]))
                read += new.tokens * shared // max(1, len(new.text))
                break
            read += new.tokens
        self._last = blocks
        return Usage(sum(block.tokens for block in blocks), read if read >= shortest else 0, 0)

    def _by_breakpoints(
        self, blocks: list[_Block], breakpoints: set[int], looked_at: set[int], shortest: int
    ) -> Usage:
        ends = list(accumulate(block.tokens for block in blocks))
        keys = list(accumulate(blocks, lambda key, block: hash((key, block.text)), initial=0))[1:]
        read = max((ends[at] for at in looked_at if keys[at] in self._entries), default=0)
        stored = [at for at in breakpoints if ends[at] >= shortest]
        self._entries.update(keys[at] for at in stored)
        return Usage(ends[-1], read, max((ends[at] for at in stored), default=read) - read)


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
