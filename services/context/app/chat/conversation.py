"""A provider's body as one list of items, which can be edited and written back.

A system prompt that the API keeps outside its array is the first item here, so that every stage
treats all APIs alike. An item stays encoded, and is decoded only to be read closely or edited.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from ..apis.api import Layout
from ..apis.body import Body, Json, decode_again, encode
from ..apis.parts import Citation, Reading, Slot, find
from ..base.limits import NO_LIMITS, Limits
from ..base.messages import Role
from ..tokens.families import Family
from ..trimming.outlines import Outline
from ..trimming.speakers import asks_for_summary, in_context
from .leeway import Leeway
from .outlining import Mark, Outliner, Traits


class Item(Struct, eq=False):
    """A message, or a call or a result that stands alone."""

    data: bytes
    traits: Traits
    outline: Outline
    """As in `traits`, but with the role and the kind that its place gives it."""
    index: int | None = None
    """In the array as it was sent."""
    in_system_field: bool = False

    # These depend on the items around it.
    answers: int = 0
    """How many answers the model has begun, up to and including this item."""
    is_visible: bool = True
    """Whether the model reads it."""
    results_for_code: frozenset[str] = frozenset()
    may_be_for_code: bool = False
    role_by_call: Role | None = None
    """A result is part of the assistant's own turn if its call says that the provider ran it."""
    awaits_provider: bool = False
    """Whether one of the provider's own tools may have yet to give its result."""

    @property
    def role(self) -> Role:
        return self.outline.role

    @property
    def takes_text(self) -> bool:
        if self.may_be_for_code or self.traits.end is None:
            return False
        return not (self.awaits_provider and self.traits.end == "after results")

    def has(self, mark: Mark) -> bool:
        return mark in self.traits.marks

    def value(self) -> Json:
        """A fresh copy."""
        return decode_again(self.data)


class Conversation:
    def __init__(
        self,
        body: Body,
        layout: Layout,
        family: Family,
        outliner: Outliner,
        limits: Limits = NO_LIMITS,
    ) -> None:
        """Raises `ContextError` for an item that is malformed, and for too many."""
        self.api, self.body, self.layout, self._outliner = outliner.api, body, layout, outliner
        self.family, self.leeway = family, Leeway.of(layout, family)
        self.wants_one_text = self.api.is_widely_copied and not family.is_hosted
        """Some chat templates read only a message's first part, so our text must join that."""
        self.items = self._read_items(limits)
        if layout.stored.history or self.having("affects others"):
            self._hide_what_the_model_skips()
            self._match_results_with_calls()
        visible = self.visible
        for item, outline in zip(visible, in_context(one.outline for one in visible), strict=True):
            item.outline = outline
        self.answers = self._count_answers()
        """Those that something follows. That numbers the calls of a conversation."""
        self.asks_for_summary = self._find_request_for_summary()
        self._as_sent = self._encoded()

    # Looking

    @property
    def visible(self) -> list[Item]:
        return [item for item in self.items if item.is_visible]

    @property
    def opening(self) -> list[Item]:
        """The system messages that come before all else."""
        return list(takewhile(lambda item: item.role == "system", self.items))

    @property
    def requests(self) -> list[Item]:
        """The start of each turn."""
        return [item for item in self.items if item.outline.is_user_request]

    @property
    def user_request(self) -> Item | None:
        """The newest."""
        requests = (item for item in reversed(self.items) if item.outline.is_user_request)
        return next((item for item in requests if item.is_visible), None)

    @property
    def words(self) -> str:
        """Of the newest request that has any."""
        return next(filter(None, (self.read(one).own_words for one in self.requests[::-1])), "")

    @property
    def settled(self) -> list[Item]:
        """The visible items that decide the cut.

        Two kinds of call must have the last one's edits, so what they add is left out. One resumes
        a paused turn, which unlike a prefill has more than text. The other asks for a summary.
        """
        items = self.visible
        if self.asks_for_summary:
            return [item for item in items if item.answers < max(1, self.answers)]
        tail = list(takewhile(lambda item: item.role == "assistant", reversed(items)))
        is_paused = any(i.outline.calls or i.outline.results or i.has("reasoning") for i in tail)
        may_pause = self.api.may_pause and self.family.vendor in ("anthropic", "other")
        return items[: -len(tail)] if is_paused and may_pause else items

    @property
    def is_unfinished(self) -> bool:
        """Whether it ends in the middle of the model's answer."""
        return any(item.answers > self.answers for item in self.items[-1:])

    @property
    def changed(self) -> bool:
        return self._encoded() != self._as_sent

    def having(self, mark: Mark) -> list[Item]:
        """The visible items that have this mark."""
        return [item for item in self.items if mark in item.traits.marks and item.is_visible]

    def read(self, item: Item, value: Json | None = None) -> Reading:
        """What the model reads of it. Its parts point into `value`, if that is given.

        An adapter may normalise `value` as it reads, as by putting a lone part in a list.
        """
        value = item.value() if value is None else value
        return self.api.read(value, "body").without(item.results_for_code)

    # Editing

    def new_item(self, value: Json, *, in_system_field: bool = False) -> Item:
        traits = self._outliner.traits(data := encode(value), "body")
        return Item(data, traits, traits.outline, in_system_field=in_system_field)

    @contextmanager
    def editing(self, item: Item) -> Iterator[Json]:
        """Gives the item's value to edit. If that is left as it was, so are the item's bytes."""
        before = encode(value := item.value())
        yield value
        if (after := encode(value)) != before:
            self.replace(item, after)

    def replace(self, item: Item, new: Json | bytes) -> None:
        item.data = new if isinstance(new, bytes) else encode(new)
        self._outline_again(item)

    def _outline_again(self, item: Item) -> None:
        """No edit of ours changes who spoke."""
        item.traits = self._outliner.traits(item.data, "body", item.results_for_code)
        new = item.traits.outline
        role, kind = item.role_by_call or new.role, item.outline.kind
        is_same = (role, kind) == (new.role, new.kind)
        item.outline = new if is_same else replace(new, role=role, kind=kind)

    def append(self, item: Item, text: str) -> None:
        with self.editing(item) as value:
            end = self.read(item, value).end or Slot(value, self.api.content_key)
            self.api.append(end, text)
            if self.wants_one_text and isinstance(end.value, list):
                end.value = self.api.with_texts_joined(end.value)

    def remove(self, gone: Collection[Item]) -> None:
        self.items = [item for item in self.items if item not in gone]

    def remove_citations(self, items: list[Item]) -> None:
        """They give a document's position and an offset in it, which any edit to one can move."""
        for item in items:
            if item.has("citation"):
                with self.editing(item) as value:
                    for citation in reversed(find(Citation, self.read(item, value).parts)):
                        citation.remove()

    # Writing

    def write(self) -> Body:
        (system, array), (sent_system, sent_array) = self._encoded(), self._as_sent
        if system != sent_system:
            self.api.write_system(self.body, self.items[0].value() if system else None)
        if array != sent_array:
            self.api.write_items(self.body, array)
        return self.body

    def read_again(self, model: str) -> "Conversation":
        """What was written, as the provider will find it."""
        return Conversation(
            self.body, self.api.layout(self.body, model), self.family, self._outliner
        )

    def _encoded(self) -> tuple[list[bytes], list[bytes]]:
        data = [item.data for item in self.items]
        in_field = bool(self.items and self.items[0].in_system_field)
        return data[:in_field], data[in_field:]

    # Reading

    def _read_items(self, limits: Limits) -> list[Item]:
        layout, traits_of, path = self.layout, self._outliner.traits, f"body.{self.api.items_key}"
        limits.check("max_messages", len(layout.items), path)
        items = []
        if layout.system:
            traits = traits_of(data := encode(layout.system), f"body.{self.api.system_key}")
            items.append(Item(data, traits, traits.outline, in_system_field=True))
        for index, data in enumerate(layout.items):
            traits = traits_of(data, f"{path}[{index}]")
            items.append(Item(data, traits, traits.outline, index))
        parts = sum([item.traits.parts for item in items])
        limits.check("max_parts", parts, "body parts and tool calls")
        return items

    def _count_answers(self) -> int:
        count, was_answer = 0, False
        for item in self.items:
            if (role := item.outline.role) != "system":
                count += role == "assistant" and not was_answer
                was_answer = role == "assistant"
            item.answers = count
        return count - (was_answer and not self.layout.reply.is_summary)

    def _find_request_for_summary(self) -> bool:
        """It comes after the model's last answer, and starts no turn."""
        newest = takewhile(lambda item: item.role != "assistant", reversed(self.items[-3:]))
        for item in (item for item in newest if item.outline.is_user_request):
            if asks_for_summary(self.read(item).own_words, has_history=self.answers > 0):
                item.outline = replace(item.outline, kind="unsure")
                return True
        return self.layout.reply.is_summary

    def _hide_what_the_model_skips(self) -> None:
        """That is history which a summary has replaced, and system messages that have expired."""
        is_compacted = user_follows = False
        for item in reversed(self.items[len(self.opening) :]):
            item.is_visible = not (is_compacted or (item.has("expires") and user_follows))
            is_compacted |= item.has("hides earlier")
            user_follows |= item.role in ("user", "tool")

    def _match_results_with_calls(self) -> None:
        """Only its call tells who ran a result's tool, and who reads the result."""
        by_code, hosted, local, pending = (set[str]() for _ in range(4))
        for item in self.items:
            outline, answers = item.outline, item.outline.answers
            for call in (call for call in outline.calls if call.id):
                if call.by_code is not None:
                    by_code.add(call.id)
                if call.hosted:
                    hosted.add(call.id)
                    pending.add(call.id)
                elif call.hosted is False:
                    local.add(call.id)
            if not answers:
                continue
            pending.difference_update(answers)
            is_unseen = self.layout.stored.history and not local.issuperset(answers)
            item.awaits_provider = is_unseen or bool(pending)
            item.may_be_for_code = is_unseen and self.layout.stored.code and item.role == "tool"
            if item.role == "tool" and hosted.issuperset(answers):
                item.role_by_call = "assistant"
            elif item.role == "assistant" and outline.results and local.issuperset(answers):
                item.role_by_call = "tool"
            item.results_for_code = frozenset(by_code.intersection(answers))
            if item.role_by_call or item.results_for_code:
                self._outline_again(item)
