"""The one rule that decides whether a stored result is reused."""
