"""Compare each kind of check with its baseline, and judge a whole run."""
