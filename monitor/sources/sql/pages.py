"""`PageBuffer`: collects the readings of a page, and reports a rejected value only once however often it is read."""

from collections import Counter
from dataclasses import replace

from monitor.core.rejections import Note, Rejection
from monitor.sources.base import PullResult, SourceCursor
from monitor.sources.batch import Batch
from monitor.sources.records import BatchBuilder


class PageBuffer:
    def __init__(self, builder: BatchBuilder, reported_counts: dict[str, int]) -> None:
        # By cause, the rejections that an earlier pull has reported in the rows that this pull has yet to read.
        self.reported_counts = Counter(reported_counts)
        self.reading_count = 0
        self._builder = builder
        self._batches: list[Batch] = []
        self._notes: list[Note] = []

    def collect_readings(self) -> Counter[str]:
        """Move the builder's readings to the page, and return its rejection counts by cause."""
        self.reading_count += self._builder.reading_count
        batches, notes = self._builder.flush_batches()
        self._batches += batches
        rejections = [note for note in notes if isinstance(note, Rejection)]
        counts = Counter({rejection.cause: rejection.count for rejection in rejections})
        new_counts = counts - self.reported_counts
        self.reported_counts -= counts
        self._notes += [replace(note, count=new_counts[note.cause]) for note in rejections if note.cause in new_counts]
        return counts

    def flush_page(self, cursor: SourceCursor, progress: float) -> PullResult:
        result = PullResult(self._batches, cursor, self._notes, progress)
        self.reading_count, self._batches, self._notes = 0, [], []
        return result
