"""What one attempt's deployment means for preparing: its model, its window, and its provider."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import litellm
from litellm.anthropic_beta_headers_manager import is_beta_header_supported
from litellm.utils import ProviderConfigManager

from ...tokens.models import Model, ModelTable

_NATIVE_CONFIGS = {
    "openai_responses": ProviderConfigManager.get_provider_responses_api_config,
    "anthropic_messages": ProviderConfigManager.get_provider_anthropic_messages_config,
    "gemini": ProviderConfigManager.get_provider_google_genai_generate_content_config,
}
# For these, the choice depends on nothing else. A call that is translated unforeseen has already
# been prepared, in its client's API.
_TRANSLATED_FOR = ("openai", "azure", "anthropic", "bedrock", "gemini", "vertex_ai", "azure_ai")
_MODELS = ModelTable()  # it counts nothing here, and so loads no tokenizer


@dataclass(frozen=True, slots=True)
class Deployment:
    name: str
    """The model's, as the operator gave it."""
    provider: str
    bare_name: str
    info: Mapping[str, Any]

    @classmethod
    def of(cls, kwargs: Mapping[str, Any]) -> Self:
        name, info = str(kwargs.get("model") or ""), kwargs.get("model_info")
        info = info if isinstance(info, Mapping) else {}
        try:
            own, provider, *_ = litellm.get_llm_provider(name, kwargs.get("custom_llm_provider"))
        except litellm.BadRequestError:  # LiteLLM is about to say so itself
            own, provider = name, ""
        return cls(info.get("base_model") or kwargs.get("base_model") or name, provider, own, info)

    @property
    def model(self) -> Model:
        return _MODELS.resolve(self.name)

    def limit(self, reply_tokens: int) -> int:
        """From the operator's own window for it, or else 0."""
        window = self.info.get("max_input_tokens")
        if not isinstance(window, int):
            return 0
        return replace(self.model, window=window).body_limit(reply_tokens) or 0

    def translates(self, api: str) -> bool:
        """Whether LiteLLM is sure to turn the call into another API's, and hook that one too."""
        if api not in _NATIVE_CONFIGS or self.info.get("supported_endpoints"):
            return False
        if self.provider not in _TRANSLATED_FOR:
            return False
        provider = litellm.LlmProviders(self.provider)
        return _NATIVE_CONFIGS[api](model=self.bare_name, provider=provider) is None

    def passes_on(self, beta: str) -> bool:
        """LiteLLM strips the betas that it does not know a provider to take."""
        return bool(is_beta_header_supported(beta, self.provider))
