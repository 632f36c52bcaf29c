"""The memory that 100,000 conversations take in the journal, in a server and in Redis.

Each is a user's own, and has one turn with 8 memories of about 40 tokens.
"""

import json
import random
from concurrent.futures import ThreadPoolExecutor

from benchmarks import workload
from benchmarks.measuring import megabytes, table
from tests.support.conversations import Step, body_of
from tests.support.servers import Server
from tests.support.stores import Redis

_CONVERSATIONS = 100_000


def main() -> None:
    with Server(workers=2) as server:
        rows = [["its own", *_fill(server), ""]]
    with Redis() as redis, Server(workers=2, journal_url=redis.url) as server:
        rows.append(["Redis", *_fill(server), round(redis.client.info()["used_memory"] / 1e6)])
    header = ["journal", "still known", "growth of the main process, MB", "in Redis, MB"]
    table(f"{_CONVERSATIONS:,} conversations", header, rows)


def _fill(server: Server) -> list[object]:
    def ask(number: int, steps: tuple[Step, ...] = ()) -> str:
        rng = random.Random(number)
        memories = [{"memory_id": f"m{n}", "content": workload.prose(rng, 185)} for n in range(8)]
        body = json.dumps(body_of("openai_chat", "Hi", steps))
        return server.prepare(body=body, user_id=str(number), memories=memories * (not steps)).body

    before = megabytes(server, "VmRSS", with_workers=False)
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, _CONVERSATIONS, 1000):
            list(pool.map(ask, range(start, start + 1000)))
    growth = megabytes(server, "VmRSS", with_workers=False) - before
    sample = range(_CONVERSATIONS - 1, 0, -1000)
    known = sum("ibex_memory" in ask(n, (Step("Hello.", user="And?"),)) for n in sample)
    return [f"{known / len(sample):.0%}", round(growth)]
