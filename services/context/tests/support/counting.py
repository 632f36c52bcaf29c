"""Token counts straight from the library, for checking the service's own."""

import toktok


def count_tokens(texts, encoding):
    return toktok.batch_count(texts, encoding, threads=1)
