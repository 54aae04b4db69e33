"""The logger that all messages go through. Commands print them, and a program may.

Notes about what is being done have the level INFO. A WARNING means that a result may mislead.
"""

import logging
import re

log = logging.getLogger("rs_engine")

EVERY_RANK = {"every_rank": True}
"""The `extra` of a message about one process's share of the work. Others are printed only once."""

# Control characters but for tab and line feed, and those that reverse the text's direction.
_STEERING = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """Return the text with the characters that would steer a terminal spelled out, as `\\x1b`."""
    return _STEERING.sub(lambda found: ascii(found[0])[1:-1], text)
