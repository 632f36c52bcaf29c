"""Prints windows.json, from the model table of the installed LiteLLM. Run by `make models`."""

import json
from importlib.metadata import distribution

litellm = distribution("litellm")
table = json.loads(
    litellm.locate_file("litellm/model_prices_and_context_window_backup.json").read_text()
)
entries = {name: table.get(entry.get("alias_of"), entry) for name, entry in sorted(table.items())}
document = {
    "source": f"LiteLLM {litellm.version}, https://github.com/BerriAI/litellm",
    "license": "MIT License, Copyright (c) 2023 Berri AI",
    "max_input_tokens": {
        name: entry.get("max_input_tokens")
        for name, entry in entries.items()
        if entry.get("mode") in ("chat", "responses")
    },
}
print(json.dumps(document, indent=0))
