"""Match whole tokens only, so that `K = 52` is not found in `K = 520`."""

import re

# Each pair is (what precedes, what follows) at a place that is inside a token.
_WORD = ("[A-Za-z0-9]", "[A-Za-z0-9]")
_END = (_WORD, (r"\d", r"[._]\d"), (r"\d\.", r"\d"))
# A required `K = 52` is not met by `BLOCK_K = 52`, but a forbidden `fused_mm` is
# found in `triton_tem_fused_mm`: each rule errs toward failing.
_START_REQUIRED = ((r"\w", "[A-Za-z0-9]"), (r"\d\.", r"\d"))
_START_FORBIDDEN = (_WORD, (r"\d\.", r"\d"))


def whole_tokens(regex: str, forbidden: bool = False) -> re.Pattern[str]:
    """Compile a regex so that it matches whole tokens only."""
    try:
        flags = re.compile(regex, re.MULTILINE).flags
    except re.error as error:
        raise ValueError(f"bad regex {regex!r}: {error}") from None
    body = re.sub(r"^\(\?[a-zA-Z]+\)", "", regex)
    start, end = (
        "".join(f"(?:(?<!{before})|(?!{after}))" for before, after in inside_token)
        for inside_token in (_START_FORBIDDEN if forbidden else _START_REQUIRED, _END)
    )
    return re.compile(f"{start}(?:{body}){end}", flags)
