"""The supported releases of torch."""

Series = tuple[int, int]
OLDEST, NEWEST = (2, 11), (2, 16)
SUPPORTED = "torch {}.{} to {}.{}".format(*OLDEST, *NEWEST)


def series(version: str) -> Series:
    major, minor = version.split("+")[0].split(".")[:2]
    return int(major), int(minor)


def too_old_message(version: str) -> str | None:
    """Return an error message if this torch is too old."""
    too_old = f"torch {version} is too old: pytest-padmm supports {SUPPORTED}"
    return too_old if series(version) < OLDEST else None


def too_new_message(version: str) -> str | None:
    """Return a warning if this torch is newer than any that was tested."""
    untried = f"torch {version} is newer than pytest-padmm knows ({SUPPORTED}); trying it anyway"
    return untried if series(version) > NEWEST else None
