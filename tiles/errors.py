"""Exceptions that this package raises for invalid input."""


class TilesError(Exception):
    """Base error. The message names the problem, the file and the remedy."""


class UnreadableError(TilesError):
    """Imagery failed to open or decode. The failure may be transient."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(name, cause)
        self.name = name

    @property
    def cause(self) -> str:
        return self.args[1]

    def __str__(self) -> str:
        return f"{self.name} {self.cause}"


def make_zoom_error(name: str, zoom: int, levels: list[int]) -> TilesError:
    available = ", ".join(map(str, sorted(levels)))
    return TilesError(f"{name} has no zoom level {zoom}. Set --zoom to one of: {available}.")
