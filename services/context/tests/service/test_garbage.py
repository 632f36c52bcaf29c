"""A worker collects garbage only among each job's own objects, so no cycle may outlive a job."""

import gc
import json
import random

import pytest

from ibex.context.v1 import context_pb2 as pb
from ibex_context.base.cache import Cache
from ibex_context.rpc.mapping import AssembleCodec, PrepareCodec
from ibex_context.service.calls import Job
from ibex_context.service.job_settings import JobSettings
from ibex_context.service.operations import Operations
from ibex_context.settings import Settings
from tests.support.provider_rules import APIS
from tests.support.seeded import DIRECTIVE, seeded_body


def jobs(api, rng):
    memories = [{"content": "Likes tea. " * 20}]
    for _ in range(10):
        body = json.dumps(seeded_body(api, rng))
        for options in (
            {"max_input_tokens": 3000},
            {"max_input_tokens": 1},
            {"clear_above_tokens": 500},
            {"body": body[:-1]},
        ):
            fields = {"api": api, "body": body, "directive": DIRECTIVE, "memories": memories}
            yield Job(
                PrepareCodec, pb.PrepareChatRequest(**fields | options).SerializeToString(), 0
            )
        request = pb.AssembleContextRequest(directive=body, memories=memories)
        yield Job(AssembleCodec, request.SerializeToString(), 0)


def left_by(operations, some_jobs):
    """How many objects a worker would never free."""
    gc.collect()
    gc.disable()
    try:
        for job in some_jobs:
            operations.run(job)
            gc.collect(0)
        return gc.collect()
    finally:
        gc.enable()


@pytest.mark.parametrize("api", APIS)
def test_what_leaves_the_cache_is_freed_without_a_full_collection(api):
    operations, some_jobs = (
        Operations(JobSettings.of(Settings())),
        list(jobs(api, random.Random(api))),
    )
    operations.cache = Cache(100_000)
    left_by(operations, some_jobs)  # imports leave garbage, once
    assert left_by(operations, some_jobs) == 0
