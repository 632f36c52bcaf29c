"""Tables, bars and amounts, for a terminal."""

from collections.abc import Iterable, Iterator, Sequence


def table(rows: Sequence[Sequence[str]], sides: str) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, sides, widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()


def paragraphs(*blocks: Iterable[str]) -> str:
    """Each is given as its lines, and may have none."""
    return "\n\n".join(filter(None, map("\n".join, blocks)))


def bar(part: float, whole: float, width: int) -> str:
    return "█" * max(round(width * part / whole), 1) if part > 0 else ""


def money(dollars: float | None, digits: int = 2) -> str:
    return "-" if dollars is None else f"${dollars:z,.{digits}f}".replace("$-", "-$")


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else "?" for c in text)
