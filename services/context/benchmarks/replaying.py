"""How `replay`'s time grows with a session's length, and its memory with a file's size."""

import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.measuring import table
from tests.support.blocks import words
from tests.support.conversations import Call, Step, body_of
from tests.support.logs import as_lines, reading_session
from tests.support.servers import COMMAND

_STEPS_TO_COMPACTION = 80
_BODIES = 10  # in a conversation
# A child's peak memory starts at its parent's, so a small process stands between us.
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def main() -> None:
    with TemporaryDirectory() as folder:
        file, rows = Path(folder, "log.jsonl"), []
        for steps in (100, 200, 400, 800, 1600):
            file.write_text(as_lines(reading_session(steps).rows))
            rows.append([f"{steps} steps", *_replay(file)])
            if steps <= 800:
                rows.append(["with a limit", *_replay(file, "--max-input-tokens", "100000")])
        for times in (50, 500):
            _write_compacted(file, times)
            rows.append([f"{times} compactions", *_replay(file)])
        for conversations in (50, 500):
            _write_bodies(file, conversations)
            rows.append([f"bodies of {conversations} conversations", *_replay(file)])
    table("Logs", ["", "MB", "seconds", "CPU seconds", "largest process, MB"], rows)


def _write_bodies(file: Path, conversations: int) -> None:
    """They take turns, so none is whole before the file ends."""
    with file.open("w") as log:
        for count, number in product(range(1, _BODIES + 1), range(conversations)):
            calls = (Call(f"c{n}", f"{number} {n} {words(3500)}") for n in range(count))
            steps = [Step("On.", [call]) for call in calls]
            print(json.dumps(body_of("openai_chat", f"Task {number}", steps)), file=log)


def _write_compacted(file: Path, times: int) -> None:
    rows = reading_session(_STEPS_TO_COMPACTION).rows
    text = as_lines([rows[0] | {"isCompactSummary": True}, *rows[1:]])
    with file.open("w") as log:
        for number in range(times):
            log.write(
                text.replace("msg_s", f"msg_{number}_").replace("word word", f"word {number}")
            )


def _replay(file: Path, *options: str) -> list[str]:
    began, command = time.perf_counter(), [*COMMAND, "replay", file, "--json", *options]
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *command], capture_output=True, check=True
    )
    seconds, (cpu, kilobytes) = time.perf_counter() - began, map(float, done.stdout.split())
    megabytes = file.stat().st_size / 1e6, kilobytes / 1000
    return [f"{megabytes[0]:.0f}", f"{seconds:.1f}", f"{cpu:.1f}", f"{megabytes[1]:.0f}"]
