"""`Signature`, the one definition of "the same matmul"."""

from typing import Literal, NamedTuple

from .shapes import Dims

Order = Literal["contiguous", "transposed"]


class Signature(NamedTuple):
    """The sizes, dtype and layouts that make matmuls the same work. A bias does not count.

    `layouts` is empty where they are not known: a baseline stores none, and lowering may still
    change them. Such a signature is compared with another's `sizes`.
    """

    shape: Dims
    dtype: str
    layouts: tuple[Order, ...]  # of A and B
    batch: int | None = None

    @property
    def sizes(self) -> "Signature":
        return self._replace(layouts=())

    def __str__(self) -> str:
        batch = "" if self.batch is None else f"{self.batch} of "
        layouts = "".join("T" if each == "transposed" else "N" for each in self.layouts)
        return f"{batch}{'x'.join(map(str, self.shape))} {self.dtype} {layouts}".rstrip()


def order(stride: tuple[int, ...]) -> Order:
    return "transposed" if stride[-2] < stride[-1] else "contiguous"
