"""Session logs, in the forms that Claude Code and Codex write them."""

import json
from itertools import count

from tests.support.blocks import words


def as_lines(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def claudes_usage(read, written, *, hour=False, output=50):
    lives = {"ephemeral_1h_input_tokens": written * hour}
    counts = {"cache_read_input_tokens": read, "cache_creation_input_tokens": written}
    return {"input_tokens": 2, **counts, "cache_creation": lives, "output_tokens": output}


class ClaudeLog:
    """Each row's parent is the row before it, unless `parentUuid` is given."""

    def __init__(self, name="s", **fields):
        self.rows, self._name, self._fields, self._ids = [], name, fields, count()

    def add(self, kind, message, **fields):
        parent = self.rows[-1]["uuid"] if self.rows else None
        row = {"type": kind, "uuid": f"{self._name}{len(self.rows)}", "parentUuid": parent}
        self.rows.append(row | {"message": {"role": kind, **message}} | self._fields | fields)
        return self.rows[-1]["uuid"]

    def user(self, content, **fields):
        return self.add("user", {"content": content}, **fields)

    def answer(self, usage, *calls, text="On it.", model="claude-opus-4-5"):
        """A row for each block. Each of `calls` is a tool's input and its result."""
        head = {"id": f"msg_{self._name}{next(self._ids)}", "model": model, "usage": usage}
        last = self.add("assistant", head | {"content": [{"type": "text", "text": text}]})
        for number, (arguments, result) in enumerate(calls):
            use = {"type": "tool_use", "id": f"{head['id']}_{number}", "name": "f"}
            self.add("assistant", head | {"content": [use | {"input": arguments}]})
            self.user([{"type": "tool_result", "tool_use_id": use["id"], "content": result}])
        return last


def reading_session(steps, *, expires_at=None, prompt=15_000, **usage):
    """It reads a file of 2,000 tokens on each step, with a hidden prompt and a warm cache."""
    log, size = ClaudeLog(), 0
    log.user("TASK")
    for step in range(steps):
        total, read = prompt + 2400 * step, 0 if step == expires_at else size
        result = f"{words(1000)}\n  7→ the_line_of_file_{step} = read(it)\n{words(1000)}"
        log.answer(claudes_usage(read, total - read, **usage), ({"file": step}, result))
        size = total
    return log


def codex_rows(steps, *, usage_first=False, session="one"):
    def row(kind, **payload):
        return {"type": kind, "payload": payload}

    def item(**payload):
        return row("response_item", **payload)

    rows = [row("session_meta", id=session), row("turn_context", model="gpt-5-codex")]
    rows.append(item(type="message", role="user", content=[{"type": "input_text", "text": "Go"}]))
    for step in range(steps):
        last = {"input_tokens": 9000 + 2000 * step, "output_tokens": 100}
        last["cached_input_tokens"] = bool(step) * (last["input_tokens"] - 2000)
        info = {"last_token_usage": last, "total_token_usage": {"total_tokens": step}}
        usage = [row("event_msg", type="token_count", info=one) for one in (None, info, info)]
        call = item(type="function_call", call_id=f"c{step}", name="f", arguments="{}")
        output = item(type="function_call_output", call_id=f"c{step}", output=words(2000))
        rows += [*usage, call, output] if usage_first else [call, output, *usage]
    return rows
