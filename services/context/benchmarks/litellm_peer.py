"""LiteLLM as a peer, in benchmarks that compare results and not times."""

import os
from functools import cache

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"

import litellm
from litellm.litellm_core_utils import token_counter
from litellm.llms.anthropic.messages.context_management.editors import clear_tool_uses

__all__ = ["clear_tool_uses", "litellm", "remember_counts"]


def remember_counts() -> None:
    """It counts every message again for each one that it considers, which would take an hour."""
    token_counter._encoding_count = cache(token_counter._encoding_count)
