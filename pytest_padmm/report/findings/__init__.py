"""The findings of each kind of check, in words."""
