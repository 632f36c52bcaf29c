"""Small rules about strings that must mean the same everywhere."""


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def canonical(name: str) -> str:
    """The form in which roles, categories, modes and part types are compared."""
    return name.strip().lower()
