"""The ways to measure, and their names. Only results with the same name are compared."""

from dataclasses import dataclass

# Raise it with any change to the protocol that moves a median.
_REVISION = 2
_MEASURES = ("kernel", "span", "end_to_end")
_CACHES = ("cold", "warm")


@dataclass(frozen=True)
class Method:
    measure: str = "kernel"
    l2: str = "cold"

    def __post_init__(self) -> None:
        for option, choices in (("measure", _MEASURES), ("l2", _CACHES)):
            if (value := getattr(self, option)) not in choices:
                raise ValueError(f"{option} is one of {', '.join(choices)}; got {value!r}")

    def name(self, profiled: bool, paired: bool = False) -> str:
        """Return a name such as `kernel/cold-l2/profiler/2`."""
        clock = "profiler" if profiled else "events"
        if self.measure == "end_to_end":
            clock = "host" if profiled else "host-unprofiled"
        return f"{self.measure}/{self.l2}-l2/{clock}/{'paired/' if paired else ''}{_REVISION}"

    def names(self, paired: bool = False) -> tuple[str, str]:
        """Return both names that a baseline of this method can have."""
        return self.name(True, paired), self.name(False, paired)


def includes_host(name: str) -> bool:
    """Return whether the host's speed affects results of the named method."""
    return name.startswith(("span/", "end_to_end/"))
