"""Wording that messages share."""


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 image", "2,000 images" or "3 classes"."""
    plural = noun + ("es" if noun.endswith(("s", "x", "ch")) else "s")
    return f"{number:,} {noun if number == 1 else plural}"
