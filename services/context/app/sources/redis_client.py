"""A client for a Redis or Valkey, from an operator's URL."""

import re
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

# The same URL may go to Go programs. These options tune their client, and mean nothing to ours.
_GO_REDIS_OPTION = re.compile(
    r"((dial|read|write|pool|idle)_timeout|pool_(size|fifo)|(min|max)_(idle|active)_conns"
    r"|conn_max_\w+|max_conn_age|idle_check_frequency|max_retries|(min|max)_retry_backoff"
    r"|(read|write)_buffer_size|max_concurrent_dials|dialer_\w+|skip_verify|protocol)="
)
_MAX_CONNECTIONS = 128


def redis_at(url: str) -> Redis:
    """Raises TypeError or ValueError for a URL that could never work."""
    base, _, query = url.partition("?")
    options = [one for one in query.split("&") if not _GO_REDIS_OPTION.match(one)]
    url = f"{base}?{'&'.join(options)}"
    # RESP2 suits every Redis. One retry replaces a connection that a restart has closed.
    pool = BlockingConnectionPool.from_url(
        url, max_connections=_MAX_CONNECTIONS, protocol=2, retry=Retry(NoBackoff(), 1)
    )
    if not url.startswith("unix:") and not re.fullmatch(r"/?[0-9]*", urlsplit(url).path):
        raise ValueError("the path is not a database number")  # redis-py would use 0
    try:
        pool.make_connection()  # type: ignore[no-untyped-call]  # checks the URL's options
    except RedisError as error:
        raise ValueError from error
    return Redis.from_pool(pool)
