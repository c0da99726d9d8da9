"""Checks that MTAD-TCGA on a CUDA GPU agrees with the CPU, and prints both speeds. Exits with 1 if a check fails."""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from benchmarks.result_cache import print_tables
from benchmarks.tcga.speed import make_cycles, measure_fleet, measure_seconds, measure_training_rate
from monitor.detectors import MTADTCGA, BaseDetector, detector_from_bytes, fit_together
from monitor.detectors.base import Floats

TOLERANCE = 0.02  # relative to the threshold; cuDNN multiplies with a 10-bit mantissa
MEMORY_LIMIT_BYTES = 2**29
OVERSIZED_BATCH_SIZE = 2048  # needs more than MEMORY_LIMIT_BYTES


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.parse_args(argv)
    if not torch.cuda.is_available():
        sys.exit("No CUDA GPU is available to torch, so nothing was checked.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {torch.get_num_threads()} CPU threads")
    print_tables({"speed": [measure_speeds("cuda", 8200), measure_speeds("cpu", 1025)], "fleet": measure_fleet("cuda")})

    factories = {"the compact size": MTADTCGA, "the paper's size": partial(MTADTCGA.paper, n_epochs=2)}
    checks = {
        f"{size_title}, {title}: scores differ by {difference:.1e} of the threshold": difference < TOLERANCE
        for size_title, create_detector in factories.items()
        for title, difference in measure_score_differences(create_detector, make_cycles(1500, 7))
    }
    default_network = MTADTCGA().fit(make_cycles(300, 7)).neural_network_
    checks['device="auto" selects the GPU'] = next(default_network.parameters()).is_cuda
    checks["running out of memory reduces the batch size"] = check_batch_size_reduction(make_cycles(4000, 7))
    for description, has_passed in checks.items():
        print("ok    " if has_passed else "FAILED", description)
    sys.exit(not all(checks.values()))


def measure_speeds(device: str, step_count: int) -> dict[str, object]:
    wide_series, device_year = make_cycles(step_count, 38), make_cycles(8760, 7)
    detector = MTADTCGA.paper(n_epochs=1, device=device).fit(wide_series)
    MTADTCGA(device=device).fit(device_year)  # a warm-up
    training_rate = measure_training_rate(wide_series, device)
    scoring_seconds = measure_seconds(lambda: detector.decision_function(wide_series))
    fit_seconds = measure_seconds(lambda: MTADTCGA(device=device).fit(device_year))
    return {
        "on": device,
        "training, windows a second": training_rate,
        "scoring, windows a second": step_count / scoring_seconds,
        "a device-year at the compact size, s": fit_seconds,
    }


def measure_score_differences(create_detector: Callable[..., MTADTCGA], values: Floats) -> Iterator[tuple[str, float]]:
    """For each pair of detectors that should agree, yield their largest score difference divided by the threshold."""
    gpu_detector, cpu_detector = (create_detector(device=device).fit(values) for device in ("cuda", "cpu"))
    stacked_detectors = [create_detector(device="cuda") for _ in range(2)]
    fit_together(stacked_detectors, [values, values[::-1]])
    pairs = {
        "trained on the GPU and on the CPU": (cpu_detector, gpu_detector),
        "trained alone and in a stack": (gpu_detector, stacked_detectors[0]),
        "trained on the GPU, scored on the CPU": (gpu_detector, reload_on_device(gpu_detector, "cpu")),
        "trained on the CPU, scored on the GPU": (cpu_detector, reload_on_device(cpu_detector, "cuda")),
        "trained again": (gpu_detector, create_detector(device="cuda").fit(values)),
    }
    for title, (reference, other) in pairs.items():
        differences = np.abs(reference.decision_function(values) - other.decision_function(values))
        yield title, differences.max() / reference.threshold_


def reload_on_device(detector: MTADTCGA, device: str) -> BaseDetector:
    loaded = detector_from_bytes(detector.to_bytes())
    loaded.device = device
    return loaded


def check_batch_size_reduction(values: Floats) -> bool:
    """Return whether a fit falls back to a smaller batch. This limits the process's GPU memory, so call it last."""
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(MEMORY_LIMIT_BYTES / torch.cuda.get_device_properties(0).total_memory)
    return MTADTCGA.paper(n_epochs=1, batch_size=OVERSIZED_BATCH_SIZE).fit(values).batch_size_ < OVERSIZED_BATCH_SIZE
