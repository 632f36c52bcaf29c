import asyncio

from ibex_context.sources.lookups import LookupResult
from ibex_context.sources.stores import TimedSource


def test_a_few_late_lookups_finish_so_that_their_connections_survive():
    async def scenario():
        release, finished = asyncio.Event(), []

        async def fetch(_):
            await release.wait()
            finished.append(True)
            return LookupResult()

        source = TimedSource("directive", fetch, limit=0.001)
        lookups = await asyncio.gather(*(source.look_up(None, 60) for _ in range(40)))
        release.set()
        await asyncio.sleep(0)
        return {lookup.outcome for lookup in lookups}, len(finished)

    assert asyncio.run(scenario()) == ({"timeout"}, 16)
