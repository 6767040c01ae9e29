"""The names under which `rules.gpus` was first released."""

from .gpus import CARDS, TARGETS, Card

__all__ = ["CARDS", "TARGETS", "Card"]
