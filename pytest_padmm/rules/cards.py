"""`rules.gpus`, under the names that it was released with."""

from .gpus import GPUS as CARDS
from .gpus import TARGETS
from .gpus import Gpu as Card

__all__ = ["CARDS", "TARGETS", "Card"]
