"""Numbers and untrusted strings, as text that is safe to show."""


def printable(text: str) -> str:
    """Spell out control characters, so that a file cannot steer a terminal or reorder a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
