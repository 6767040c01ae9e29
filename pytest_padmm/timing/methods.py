"""What can be measured, and the names under which results may be compared."""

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
        """For example `kernel/cold-l2/profiler/2`."""
        clock = "profiler" if profiled else "events"
        if self.measure == "end_to_end":
            clock = "host" if profiled else "host-unprofiled"
        parts = [self.measure, f"{self.l2}-l2", clock, *["paired"] * paired, str(_REVISION)]
        return "/".join(parts)

    def names(self, paired: bool = False) -> tuple[str, str]:
        """The names that a baseline of this measure can have."""
        return self.name(True, paired), self.name(False, paired)


def includes_host(name: str) -> bool:
    """Whether the host's speed moves a result of the named method."""
    return name.startswith(("span/", "end_to_end/"))
