"""The package's simulated prompt cache, for bodies as dicts."""

import json
from functools import cache

from ibex_context.replay.prompt_cache import PromptCache as TextCache
from ibex_context.tokens.models import ModelTable

_models = cache(ModelTable)


class PromptCache:
    def __init__(self, api, model):
        self._cache, self._model = TextCache(_models(), api), model

    def send(self, body):
        return self._cache.send(json.dumps(body), self._model)
