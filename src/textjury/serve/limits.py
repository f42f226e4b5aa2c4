"""What a server takes on. docs/limits.md lists these."""

from dataclasses import asdict, dataclass

from textjury.errors import InputError

SMALL_REQUEST = 16_384  # bytes or characters; a request within this never waits behind a larger one
HEADER_BYTES = 65_536


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 10_000_000
    texts: int = 1_000  # in one request
    probabilities: int = 200_000  # in one answer
    explained_characters: int = 200_000  # in one request, since every word gets its own entry
    queued_requests: int = 512  # in each queue, from their headers until their answers
    queued_bytes: int = 64_000_000  # likewise
    seconds_to_send: float = 30.0

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not value > 0:
                raise InputError(f"The limit {name} must be above 0, not {value}.")
        if self.queued_bytes < self.body_bytes:
            raise InputError("The limit queued_bytes is below body_bytes. Raise it, so that a body fits.")
