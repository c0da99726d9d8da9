"""Dry runs: summarizes the readings that a file or a source would load, without storing anything."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd

from monitor.core.downsampling import downsample_min_max
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.ingest.files import build_file_options
from monitor.settings.sources import SOURCE_KINDS, SourceSettings
from monitor.sources.base import PullContext, describe_source_error, read_source
from monitor.sources.batch import Batch
from monitor.sources.files import FileReport, read_file
from monitor.sources.outliers import MAX_CLOCK_SKEW
from monitor.sources.tags import SignalKey, apply_tag_mapping, map_tag

_MAX_SAMPLE_POINTS = 2_000
_MAX_PAGES = 5


@dataclass
class SignalPreview:
    """The summary of one tag's readings."""

    source_key: SignalKey  # before tag mapping
    tag: str  # the key for this signal in the setting `tags`
    device: str  # after tag mapping; empty if the tag is excluded
    signal: str
    first: pd.Timestamp
    last: pd.Timestamp
    sample: pd.Series[float]  # downsampled, without placeholders
    unit: str = ""
    reading_count: int = 0
    placeholder_count: int = 0


@dataclass
class SourcePreview:
    signals: list[SignalPreview] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)  # messages for the user


def preview_file(path: Path, source: SourceSettings, site_timezone: str) -> SourcePreview:
    report = FileReport()
    preview = summarize_batches(read_file(path, build_file_options(source, site_timezone), report), source)
    return SourcePreview(preview.signals, report.lines() + preview.lines)


def preview_source(source: SourceSettings, site_timezone: str) -> SourcePreview:
    """Run the previewer of the source's kind. Any failure is raised as a `Refusal` without the password."""
    previewer: Callable[[SourceSettings, str], SourcePreview] = resolve_name(SOURCE_KINDS[source.kind].previewer)
    try:
        return previewer(source, site_timezone)
    except Exception as error:
        raise Refusal(describe_source_error(error, source)) from None


def preview_from_reader(source: SourceSettings, site_timezone: str) -> SourcePreview:
    """The default `SourceKind.previewer`: summarize the reader's first pages, since one may have only a few rows."""
    batches: list[Batch] = []
    notes: list[str] = []
    with closing(read_source(source, PullContext({}, site_timezone, dry_run=True), map_tags=False)) as results:
        for result in islice((result for result in results if result.batches or result.notes), _MAX_PAGES):
            batches += result.batches
            notes += map(str, result.notes)
            if sum(len(batch.times) for batch in batches) >= _MAX_SAMPLE_POINTS:
                break
    if not (batches or notes):
        return SourcePreview(lines=["Connected, but no readings came."])
    preview = summarize_batches(batches, source)
    return SourcePreview(preview.signals, ["Connected. These are the first readings.", *notes, *preview.lines])


def summarize_batches(batches: Iterable[Batch], source: SourceSettings) -> SourcePreview:
    previews: dict[SignalKey, SignalPreview] = {}
    future_count = 0
    for batch in batches:
        series = pd.Series(batch.values, pd.DatetimeIndex(batch.times, tz="UTC"))
        source_key, first, last = (batch.device, batch.signal), series.index.min(), series.index.max()
        if source_key not in previews:
            device, signal = map_tag(source_key, source) or ("", "")
            previews[source_key] = SignalPreview(source_key, batch.signal, device, signal, first, last, series.iloc[:0])
        preview = previews[source_key]
        preview.first, preview.last = min(first, preview.first), max(last, preview.last)
        preview.unit = batch.unit or preview.unit
        preview.reading_count += len(series)
        preview.placeholder_count += int(np.isnan(batch.values).sum())
        preview.sample = _downsample_series(pd.concat([preview.sample, series]).sort_index().dropna())
        future_count += int((series.index > get_current_time() + MAX_CLOCK_SKEW).sum())

    # A tag includes its device only if it would be ambiguous, so that the mapping also fits files with other names.
    tag_counts = Counter(signal for _, signal in previews)
    for preview in previews.values():
        if tag_counts[preview.tag] > 1:
            preview.tag = "/".join(preview.source_key)

    notes = []
    if future_count:
        notes.append(f"{future_count:,} readings lie in the future and will be set aside. Check the time zone.")
    try:
        list(apply_tag_mapping((Batch(*key, np.empty(0, "M8[us]"), np.empty(0)) for key in previews), source))
    except Refusal as conflict:  # a note instead of an error, so that the user gets the table in which to resolve it
        notes.append(f"It cannot be loaded like this: {conflict}")
    return SourcePreview(list(previews.values()), notes)


def _downsample_series(series: pd.Series[float]) -> pd.Series[float]:
    times = series.index.to_numpy("M8[us]").view(np.int64)
    return series.iloc[downsample_min_max(times, np.asarray(series, np.float64), _MAX_SAMPLE_POINTS)]
