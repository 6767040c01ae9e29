"""The `state_dict` hook that a model pickled by release 0.1 names. See `layers`."""


def _without_padding(*arguments: object) -> None:
    """Do nothing: a migrated model has no padding to hide."""
