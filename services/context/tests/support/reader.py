"""Reads an assembled string as docs/format.md describes it. Shares no code with the service.

It is as gullible as a model could be: any line that looks like structure, it takes for structure.
"""

import html
import re
from dataclasses import dataclass, field

ROLES = "system developer user assistant tool function human ai model".split()  # noqa: SIM905
_OPEN_TAG = re.compile(r'<ibex_memory nonce="([^"]*)" id="([^"]*)" category="([^"]*)">\n')
_CONTROL_TOKEN = re.compile(r"<[|｜][^\s<>]{1,64}[|｜]>|<start_of_turn>|<end_of_turn>")


@dataclass
class Reading:
    sections: list = field(default_factory=list)
    labels: list = field(default_factory=list)  # roles and "tool_call", in order
    memories: list = field(default_factory=list)  # (nonce, id, category, body)


def read(text):
    assert not _CONTROL_TOKEN.search(text)
    reading, body = Reading(), None

    def enter(section):
        if reading.sections[-1:] != [section] or section == "tools":
            reading.sections.append(section)

    for line in text.splitlines(keepends=True):
        label = line.partition(":")[0].lower() if ":" in line else None
        if body is not None and line.rstrip("\n") == "</ibex_memory>":
            reading.memories[-1] += (html.unescape(body.removesuffix("\n")),)
            body = None
        elif body is not None:
            assert "<" not in line
            body += line
        elif tag := _OPEN_TAG.fullmatch(line):
            enter("memories")
            reading.memories.append(tuple(map(html.unescape, tag.groups())))
            body = ""
        else:
            assert not re.search("</?ibex_memory", line.lower())
            if label == "tools":
                enter("tools")
            elif label in ROLES or label == "tool_call":
                enter("history")
                reading.labels.append(label)
            elif not reading.sections:
                enter("directive")
    assert body is None
    return reading
