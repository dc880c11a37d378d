"""The journal's `reviews` table: the decision, note and edits of each reviewed scan."""

import os
import sqlite3
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from restorer.edits import NO_EDITS, ScanEdits

MAX_NOTE_LENGTH = 10_000
Decision = Literal["accepted", "rejected"]
Note = Annotated[str, Meta(max_length=MAX_NOTE_LENGTH)]


class Review(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A decision holds for one result's content, and edits hold for one source's content."""

    decision: Decision | None = None
    note: Note = ""
    edits: ScanEdits = NO_EDITS
    source_sha256: str | None = None
    output_sha256: str | None = None
    time: str = ""  # of the last change, ISO 8601 in UTC
    revision: int = 0  # incremented by each change, to detect concurrent ones

    def get_decision(self, output_sha256: str | None) -> Decision | None:
        """The decision, or None if it was made on a result with another checksum."""
        return self.decision if output_sha256 == self.output_sha256 else None

    def get_edits(self, source_sha256: str | None) -> ScanEdits:
        """The edits, or none if they were made on a source with another checksum."""
        return self.edits if source_sha256 == self.source_sha256 else NO_EDITS


NO_REVIEW = Review()
decode_review = msgspec.json.Decoder(Review).decode


class ReviewStore:
    """Reads and writes reviews by `target`, a result's path within the output directory."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, target: str) -> Review:
        """The stored review, or `NO_REVIEW`."""
        query = "SELECT review FROM reviews WHERE target = ?"
        row = self._connection.execute(query, [os.fsencode(target)]).fetchone()
        return decode_review(row[0]) if row else NO_REVIEW

    def get_all(self) -> dict[str, Review]:
        rows = self._connection.execute("SELECT target, review FROM reviews")
        return {os.fsdecode(target): decode_review(review) for target, review in rows}

    def save(self, target: str, review: Review) -> None:
        """Store `review` in the current transaction, which the caller commits."""
        row = (os.fsencode(target), msgspec.json.encode(review).decode())
        self._connection.execute("REPLACE INTO reviews VALUES (?, ?)", row)
