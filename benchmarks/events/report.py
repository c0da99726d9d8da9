"""Event quality with default settings, by the pipeline that `monitor.detect_events` and the job run.

A plant set is a directory with readings/ and truth.csv; a directory of such sets stands for all of them. Without any,
three simulated plants are used, and a fourth under field conditions.

Detector scores are cached until the readings or the detectors' source change. States and events are always computed
anew, so a change to them is judged in about a minute. Since the models were trained under the old states and events,
confirm the result with --rescore.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.events.detection import Variants, build_variant_queues, detect_variants, score_plant_sets
from benchmarks.events.rotation import measure_held_out_quality
from benchmarks.result_cache import print_tables
from benchmarks.scoring import read_spans, score_events
from monitor.core.time import DAY, HOUR
from monitor.settings.models import SENSITIVITY_FACTORS, DeviceSettings
from monitor.simulator import simulate_plant, write_plant

_SEEDS = (201, 202, 203)
_FIELD_SEED = 204
_DEFAULTS = DeviceSettings()
_VARIANT_TABLES: dict[str, Variants] = {
    "voters": {f"without {name}": {"voters": tuple({*_DEFAULTS.voters} - {name})} for name in _DEFAULTS.voters},
    "alone": {f"only {name}": {"voters": (name,)} for name in _DEFAULTS.detectors} | {"no voter": {"voters": ()}},
    "sensitivity": {level: {"sensitivity": level} for level in SENSITIVITY_FACTORS},
}
Row = dict[str, object]


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("directories", metavar="PLANT_SET", nargs="*", type=Path)
    parser.add_argument(
        "--tables", nargs="+", choices=[*_VARIANT_TABLES, "wear", "rotation"], default=[], help="further tables"
    )
    parser.add_argument("--rescore", action="store_true", help="ignore the cached scores")
    parser.add_argument("--cache", type=Path, default=Path(".cache/events"), help="default: %(default)s")
    parser.add_argument("--out", type=Path, help="a directory for each set's queued events, as CSV")
    options = parser.parse_args(argv)
    plant_sets = []
    for directory in options.directories:
        truth_files = [*directory.glob("truth.csv"), *sorted(directory.glob("*/truth.csv"))]
        if not truth_files:
            parser.error(f"{directory} contains no truth.csv, nor does any of its subdirectories")
        plant_sets += [path.parent.resolve() for path in truth_files]
    plant_sets = plant_sets or list(_write_simulated_plants(options.cache))

    variant_tables = {name: _VARIANT_TABLES[name] for name in options.tables if name in _VARIANT_TABLES}
    variants = {"default": {}} | {
        title: changes for table in variant_tables.values() for title, changes in table.items()
    }
    pipelines = score_plant_sets(plant_sets, options.cache, options.rescore)
    queues = build_variant_queues(pipelines, variants)
    truths = {plant_set: read_spans(plant_set / "truth.csv") for plant_set in plant_sets}
    tables = {"queue": _build_queue_table({path: queues[path]["default"] for path in plant_sets}, truths)}
    for name, table in variant_tables.items():
        tables[name] = [_build_variant_row(title, queues, truths) for title in table]
    if "wear" in options.tables:
        tables["wear"] = list(_measure_wear(options.cache, options.rescore))
    if "rotation" in options.tables:
        tables["rotation"] = list(measure_held_out_quality(pipelines, truths))
    print_tables(tables)
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        for plant_set in plant_sets:
            queues[plant_set]["default"].to_csv(options.out / f"{plant_set.name}.csv", index=False)


def _write_simulated_plants(directory: Path) -> Iterator[Path]:
    for seed in _SEEDS:
        write_plant(simulate_plant(seed, days=150), directory / f"simulated-{seed}")
        yield directory / f"simulated-{seed}"
    write_plant(simulate_plant(_FIELD_SEED, days=150, field_conditions=True), directory / f"field-{_FIELD_SEED}")
    yield directory / f"field-{_FIELD_SEED}"


def _build_queue_table(queues: dict[Path, pd.DataFrame], truths: dict[Path, pd.DataFrame]) -> list[Row]:
    rows = [
        {
            "set": path.name,
            **score_events(truths[path], queue),
            "high_true": _score_severity(truths[path], queue),
            "named_first": _score_attribution(truths[path], queue),
        }
        for path, queue in queues.items()
    ]
    mean_f1 = np.mean([row["f1"] for row in rows if row["faults"]] or [np.nan])
    return [*rows, dict.fromkeys(rows[0], "") | {"set": "mean", "f1": round(float(mean_f1), 3)}]


def _score_severity(truth: pd.DataFrame, queue: pd.DataFrame) -> str:
    """Count the High events that overlap a fault, out of those that overlap a fault or no unscored span."""
    true_count = false_count = 0
    for event in queue[queue["severity"] == "high"].itertuples():
        overlaps = (truth["start"] < event.end) & (truth["end"] + 3 * HOUR > event.start)
        roles = set(truth[(truth["device"] == event.device) & overlaps]["role"])
        true_count += "fault" in roles
        false_count += roles == {"scored"}
    return f"{true_count} of {true_count + false_count}"


def _score_attribution(truth: pd.DataFrame, queue: pd.DataFrame) -> float | str:
    """Return the fraction of single-signal faults whose top event names that signal first, if `truth` has signals."""
    if "signals" not in truth:
        return ""
    is_named_first = []
    for fault in truth[(truth["role"] == "fault") & ~truth["signals"].fillna(";").str.contains(";")].itertuples():
        overlaps = (queue["start"] < fault.end + 3 * HOUR) & (queue["end"] > fault.start)
        top_signals = queue[(queue["device"] == fault.device) & overlaps].nlargest(1, "priority")["signals"]
        is_named_first.append(next(iter(top_signals), "").split(";")[0] == fault.signals)
    return round(float(np.mean(is_named_first)), 2) if is_named_first else ""


def _build_variant_row(
    title: str, queues: dict[Path, dict[str, pd.DataFrame]], truths: dict[Path, pd.DataFrame]
) -> Row:
    """Each cell has the F1, the recall and the false alarms per device-month."""
    metrics = {path.name: score_events(truths[path], queue[title]) for path, queue in queues.items()}
    cells = {
        name: f"{m['f1']:.2f}, {m['recall']:.2f}, {m['false_per_device_month']:.1f}" for name, m in metrics.items()
    }
    return {
        "variant": title,
        **cells,
        "mean F1": round(float(np.mean([m["f1"] for m in metrics.values() if m["faults"]])), 3),
    }


def _measure_wear(cache_directory: Path, rescore: bool) -> Iterator[Row]:
    """After 120 healthy days, a bearing gains 15 °C, or vibration 60%, over 90 days."""
    plant = simulate_plant(_SEEDS[0], days=210, device_count=8, inject_faults=False)
    onset = plant.start + 120 * DAY
    for signal, offset, factor in ("bearing_temperature", 15, 0), ("vibration", 0, 0.6):
        devices = []
        for device in plant.devices:
            values, progress = device.readings[signal], np.clip((device.readings.index - onset) / (90 * DAY), 0, None)
            worn = values.where(values == -9999, (values + progress * (offset + factor * values)).round(3))
            devices.append(replace(device, readings=device.readings.assign(**{signal: worn})))
        plant_set = cache_directory / f"wear-{signal}"
        write_plant(replace(plant, devices=devices), plant_set)
        queue = detect_variants([plant_set], {"default": {}}, cache_directory, rescore)[plant_set]["default"]
        is_match = (queue["kind"] == "process") & (queue["raised_at"] > onset) & queue["signals"].str.startswith(signal)
        delays = queue[is_match].groupby("device")["raised_at"].min() - onset
        yield {"signal": signal, "devices": len(devices), "found after days": sorted(delays.dt.days)}
