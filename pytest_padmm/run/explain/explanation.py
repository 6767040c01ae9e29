"""`Explanation`, which `run.explain()` returns."""

from dataclasses import dataclass

from .workarounds import Workaround


@dataclass(frozen=True)
class Explanation:
    """The module in which a value check's error starts, and the setting that works around it."""

    fault: str | None  # the first line of the failure, or None if the check passes
    cure: Workaround | None = None  # None if nothing that was tried avoids it
    where: str | None = None  # such as "the output of layers.0.mlp"
    remarks: tuple[str, ...] = ()
    compiles: int = 0

    def __str__(self) -> str:
        if self.fault is None:
            return "the values match, so there is nothing to explain"
        lines = [f"{self.fault} ({self.compiles} compiles to explain it)"]
        if self.where:
            lines.append(f"values first differ from the reference in {self.where}")
        lines += self.remarks
        if self.cure:
            lines.append(f"avoided by {self.cure.name}")
            lines.append(f"work around it with: torch.compile(..., {self.cure.setting})")
        return "\n  ".join(lines)
