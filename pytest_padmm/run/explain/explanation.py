"""`Explanation`, which `run.explain()` returns."""

from dataclasses import dataclass

from .changes import Remedy


@dataclass(frozen=True)
class Explanation:
    """Its text ends with the setting that works around the fault."""

    fault: str | None  # the first line of the failure, or None if the check passes
    cure: Remedy | None = None
    where: str | None = None  # such as "the output of layers.0.mlp"
    remarks: tuple[str, ...] = ()
    compiles: int = 0

    def __str__(self) -> str:
        if self.fault is None:
            return "the values match, so there is nothing to explain"
        lines = [f"values first part from the reference in {self.where}"] * bool(self.where)
        lines += self.remarks
        if self.cure:
            lines.append(f"cured by {self.cure.name}")
            lines.append(f"work around it with: torch.compile(..., {self.cure.setting})")
        return "\n  ".join([f"{self.fault} ({self.compiles} compiles to explain it)", *lines])
