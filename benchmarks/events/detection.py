"""Runs the pipeline of `monitor.detect_events` on plant sets, in parallel and with cached detector scores."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

import monitor.detectors
from monitor.core.enums import State
from monitor.core.names import SISTERS, list_output_names
from monitor.pipeline import registry
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.outputs import read_states
from monitor.pipeline.result import DetectionResult
from monitor.pipeline.run import DevicePipeline, compare_sisters
from monitor.settings.models import DeviceSettings
from monitor.sources.files import FileOptions, FileReport, read_file

Variants = Mapping[str, Mapping[str, Any]]  # by title, changes of settings that need no new scores
PipelinesBySet = dict[Path, list[DevicePipeline]]


def detect_variants(
    plant_sets: Sequence[Path], variants: Variants, cache_directory: Path, rescore: bool
) -> dict[Path, dict[str, pd.DataFrame]]:
    """Return the queued events of each plant set under each variant. Each file must hold whole devices."""
    return build_variant_queues(score_plant_sets(plant_sets, cache_directory, rescore), variants)


def score_plant_sets(plant_sets: Sequence[Path], cache_directory: Path, rescore: bool) -> PipelinesBySet:
    """Score every device, except against its sisters."""
    files = [(plant_set, path) for plant_set in plant_sets for path in (plant_set / "readings").iterdir()]
    files.sort(key=lambda file: -file[1].stat().st_size)  # the longest tasks first
    outcomes = _run_in_parallel(joblib.delayed(_score_file)(path, cache_directory, rescore) for _, path in files)
    pipelines: PipelinesBySet = {plant_set: [] for plant_set in plant_sets}
    for (plant_set, _), outcome in zip(files, outcomes, strict=True):
        pipelines[plant_set] += outcome
    return pipelines


def build_variant_queues(pipelines: PipelinesBySet, variants: Variants) -> dict[Path, dict[str, pd.DataFrame]]:
    queues = _run_in_parallel(joblib.delayed(_build_queues)(devices, variants) for devices in pipelines.values())
    return dict(zip(pipelines, queues, strict=True))


def _run_in_parallel(tasks: Iterable[Any]) -> list[Any]:
    return joblib.Parallel(n_jobs=-1, max_nbytes=None)(tasks)  # larger arrays would be passed read-only


def _score_file(path: Path, cache_directory: Path, rescore: bool) -> list[DevicePipeline]:
    pipelines = list(read_devices(path))
    for pipeline in pipelines:
        score_with_cache(pipeline, cache_directory / f"{_compute_cache_key(path, pipeline.device)}.npz", rescore)
    return pipelines


def _build_queues(pipelines: Sequence[DevicePipeline], variants: Variants) -> dict[str, pd.DataFrame]:
    compare_sisters(pipelines)
    queues = {}
    for title, changes in variants.items():
        result = DetectionResult([_apply_variant(pipeline, changes).build_result({}) for pipeline in pipelines])
        queues[title] = result.events.query("status != 'set_aside'")
    return queues


def read_devices(path: Path) -> Iterator[DevicePipeline]:
    """Read a file with the product's reader, and resample each device in it."""
    chunks: dict[str, dict[str, list[pd.Series]]] = defaultdict(lambda: defaultdict(list))
    for batch in read_file(path, FileOptions(), FileReport()):
        chunks[batch.device][batch.signal].append(pd.Series(batch.values, pd.DatetimeIndex(batch.times, tz="UTC")))
    for device, by_signal in chunks.items():
        signals = [pd.concat(parts).groupby(level=0).last().rename(name) for name, parts in by_signal.items()]
        yield DevicePipeline.resample(device, signals, DeviceSettings())


def score_with_cache(pipeline: DevicePipeline, cache_path: Path, rescore: bool) -> None:
    """Compute the states and the sisters' samples, and take the detectors' output from `cache_path` if it exists."""
    detectors, (start, _) = pipeline.plan.list_all_detectors(), pipeline.span
    series_names = [name for detector in detectors for name in list_output_names(detector)]
    if cache_path.exists() and not rescore:
        pipeline.score([SISTERS])
        is_scored = read_states(pipeline.series, pipeline.span)[:, None] == State.SCORED
        with np.load(cache_path) as cached:
            for name in series_names:
                table = np.where(is_scored, cached[name], np.nan)
                pipeline.series.write(name, start, table, cached[f"{name} columns"].tolist())
        return
    print(f"Scoring {pipeline.device}", file=sys.stderr, flush=True)
    if failures := pipeline.score(detectors):
        raise RuntimeError(f"Detectors failed on {pipeline.device}: {failures}")
    arrays = {}
    for name in series_names:
        frame = pipeline.series.read(name, *pipeline.span)
        arrays |= {name: frame.to_numpy(np.float32), f"{name} columns": np.array(frame.columns.tolist(), str)}
    cache_path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = cache_path.with_suffix(".partial.npz")
    np.savez_compressed(partial_path, **arrays)
    partial_path.replace(cache_path)


def _compute_cache_key(path: Path, device: str) -> str:
    """Hash the readings, and the source of the detectors and their registry."""
    digest = sha256(path.read_bytes() + repr((device, DeviceSettings().detectors)).encode())
    for source in [Path(registry.__file__), *sorted(Path(monitor.detectors.__file__).parent.rglob("*.py"))]:
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


def _apply_variant(pipeline: DevicePipeline, changes: Mapping[str, Any]) -> DevicePipeline:
    """Return the pipeline with changed settings, and its scores' thresholds scaled to match."""
    settings = DeviceSettings(**changes)

    def read_series(name, start, end):
        frame = pipeline.series.read(name, start, end)
        if name in settings.detectors and "threshold" in frame:
            return frame.assign(threshold=frame["threshold"] * settings.get_threshold_factor(name))
        return frame

    plan = replace(pipeline.plan, versions=[(None, settings)])
    return replace(pipeline, plan=plan, series=SeriesCache(read_series, pipeline.span[1], plan.step))
