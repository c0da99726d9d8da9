"""The pipeline's `SeriesCache` on top of a device's stored chunks."""

from datetime import datetime

from monitor.core.names import HOURLY_STATISTICS, get_hourly_name, list_series_names
from monitor.core.time import WEEK, floor_time
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.plan import Plan
from monitor.pipeline.preprocessing.inputs import INPUT_CONTEXT
from monitor.storage.database import Database
from monitor.storage.devices import Device
from monitor.storage.series import SeriesChunkRow, SeriesChunks


class StoredSeries(SeriesCache):
    """A chunk is decoded when it is first read. Prefetching only saves a query for each series."""

    def __init__(self, database: Database, device: Device, plan: Plan, end: datetime) -> None:
        chunks = SeriesChunks(database.read, device)
        super().__init__(chunks.read_table, end, plan.step)
        self._chunks, self._names = chunks, list_series_names(plan.list_all_detectors())

    def prefetch_for_scoring(self, start: datetime) -> None:
        """Fetch what scoring from `start` on needs unless a model is fitted. Only hourly values need context."""
        context_start = floor_time(start, WEEK) - INPUT_CONTEXT
        self._chunks.prefetch_chunks(list(map(get_hourly_name, HOURLY_STATISTICS)), context_start, self._end)
        self.prefetch_all(start)

    def prefetch_all(self, start: datetime) -> None:
        self._chunks.prefetch_chunks(self._names, start, self._end)

    def pack_changes(self) -> list[SeriesChunkRow]:
        """Return the chunks that the writes since the last call have changed."""
        return self._chunks.pack_changes(self.pop_written())
