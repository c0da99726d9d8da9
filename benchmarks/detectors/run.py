"""Speed and accuracy of the detectors, each beside a baseline. Requires the `bench` extra.

The speed tables use generated series. The accuracy and agreement tables need --data.
docs/benchmarks/detectors.md describes the tables.
"""

import argparse
import os
from functools import partial

from benchmarks.result_cache import add_cache_options, run_cached_measurements


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    # NumPy and Numba read these on import, so that comes after this line. Every time is then that of one thread.
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA")})
    from benchmarks.detectors import accuracy, agreement, speed
    from benchmarks.detectors.datasets import add_data_option, check_data_option

    add_data_option(parser, accuracy.METHODS_BY_DATASET)
    add_cache_options(parser, "detector-figures.json")
    options = parser.parse_args(argv)
    check_data_option(parser, options.data, accuracy.METHODS_BY_DATASET)

    measurements = {
        "damp/top discord": speed.measure_top_discord,
        "start/first call": speed.measure_first_call,
        "bands/peaks": speed.measure_peaks,
        "bands/averages": speed.measure_moving_averages,
        "stream/chunks": speed.measure_streaming,
    }
    for step_count in 17_520, 87_600:
        measurements[f"dbscan/{step_count}"] = partial(speed.measure_dbscan, step_count)
    if options.data:
        measurements["agreement/dtaianomaly"] = partial(agreement.measure_agreement, options.data / "ucr")
        for dataset_name, methods in accuracy.METHODS_BY_DATASET.items():
            for title, method in methods.items():
                measure = partial(accuracy.measure_accuracy, title, method, options.data / dataset_name)
                measurements[f"{dataset_name}/{title}"] = measure
    run_cached_measurements(parser, options, measurements)
