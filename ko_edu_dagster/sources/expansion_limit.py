"""The limit on how far an archive or a compressed file may expand."""

from dataclasses import dataclass

from ko_edu_dagster.errors import KoEduError

MAX_EXPANSION_RATIO = 200
ALWAYS_ALLOWED_BYTES = 256 << 20


@dataclass
class ExpansionLimit:
    """Counts the bytes that one file expands to, nested archives and compressed members included."""

    file_name: str
    file_size: int
    expanded_bytes: int = 0

    def add_bytes(self, byte_count: int) -> None:
        """Count `byte_count` more bytes, and raise `KoEduError` once the total exceeds the limit."""
        self.expanded_bytes += byte_count
        if self.expanded_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION_RATIO * self.file_size):
            raise KoEduError(
                f"{self.file_name} expands from {self.file_size:,} to at least {self.expanded_bytes:,} bytes, over the "
                f"limit of {MAX_EXPANSION_RATIO} times its size (or {ALWAYS_ALLOWED_BYTES >> 20} MB). "
                "If the file is legitimate, unpack it first."
            )
