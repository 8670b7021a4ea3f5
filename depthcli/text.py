"""Users' text, made safe to show."""

import re

UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """Spells out control characters, so that a file's name cannot drive the terminal."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))
