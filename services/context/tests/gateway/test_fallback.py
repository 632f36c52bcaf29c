"""Both gateways refuse a request whose directive can't be added, and pass any other."""

import pytest

from ibex_context.chat.values import PrepareRequest
from ibex_context.gateway.fallback import Fallback
from ibex_context.gateway.options import GatewayOptions
from ibex_context.gateway.outcomes import Refused

CASES = {"malformed": ('{"messages": 1}', 400), "huge": (f'{{"messages": {[0] * 10**6}}}', 413)}


def run(body, **options):
    request = PrepareRequest(api="openai_chat", body=body, options=options)
    return Fallback(GatewayOptions.of(options)).run(request)


@pytest.mark.parametrize("case", CASES)
def test_a_body_that_cannot_be_read(case):
    body, status = CASES[case]
    assert run(body, max_memory_tokens=9) is None
    with pytest.raises(Refused) as caught:
        run(body, directive="D")
    assert caught.value.status == status
