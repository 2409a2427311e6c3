"""Posts to a Slack-compatible webhook. Its URL is a secret, and so in no error and no log line."""

import logging
import re

import aiohttp

from onceward_infra import metrics

logger = logging.getLogger(__name__)

POST_WITHIN_S = 10
MAX_CHARS = 1_500

_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# Inside an @mention, a scheme, a [link](...) and a host name, all of which chat servers bring to life by themselves.
_JOINTS = re.compile(r"(?<=@)|(?<=:)(?=//)|(?<=\])(?=\()|(?<=\w\.)(?=[^\W\d]{2})")
_ZERO_WIDTH_SPACE = "\u200b"


def inert(text: str) -> str:
    """Signal ids and a venue's words are part of a message. They must not ping anyone, or become a link."""
    return _JOINTS.sub(_ZERO_WIDTH_SPACE, text[:MAX_CHARS]).translate(_ENTITIES)


async def post(session: aiohttp.ClientSession, url: str, text: str) -> bool:
    """Whether it was taken."""
    body = {"text": inert(text), "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
    timeout = aiohttp.ClientTimeout(total=POST_WITHIN_S)
    try:
        async with session.post(url, json=body, timeout=timeout, allow_redirects=False) as reply:
            failure = None if 200 <= reply.status < 300 else f"HTTP {reply.status}"
    except (aiohttp.ClientError, OSError, ValueError) as error:
        failure = type(error).__name__
    metrics.PAGES.add(1, {"outcome": "failed" if failure else "delivered"})
    if failure:
        logger.warning("The alert webhook did not take a message (%s). It will be sent again.", failure)
    return failure is None
