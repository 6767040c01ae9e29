"""Shorten an error to one line, for a note or a usage error."""

import re

_MAX_LENGTH = 400


def summarize_error(error: BaseException) -> str:
    first, *rest = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    # Dynamo gives the cause in a later line, and so does a first line that ends in a colon.
    if cause := re.search(r"\bgot \w+Error\((.+)\)", str(error)):
        first = f"{first.rstrip(':')}: {cause[1]}"
    elif rest and first.endswith(":"):
        first = f"{first.rstrip(':')}: {rest[0]}"
    return first[:_MAX_LENGTH]
