"""Speed, memory and accuracy of MTAD-TCGA.

The speed and memory tables use generated series. The paper's tables 2 and 3 need --data.
docs/benchmarks/tcga.md describes the tables.
"""

import argparse
from functools import partial

from benchmarks.detectors.datasets import add_data_option, check_data_option
from benchmarks.result_cache import add_cache_options, run_cached_measurements
from benchmarks.tcga import accuracy, speed

PAPER_DATASET_NAMES = ("msl", "smap", "smd")
DATASET_NAMES = (*PAPER_DATASET_NAMES, "nab")


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_data_option(parser, DATASET_NAMES)
    parser.add_argument(
        "--epochs", type=int, default=40, help="at the paper's size, about 15 minutes each (default: %(default)s)"
    )
    parser.add_argument("--batch-size", type=int, default=64, help="at the paper's size (default: %(default)s)")
    add_cache_options(parser, "tcga-figures.json")
    options = parser.parse_args(argv)
    check_data_option(parser, options.data, DATASET_NAMES)

    measurements = {f"speed/{count}": partial(speed.measure_throughput, count) for count in (7, 38)}
    measurements |= {f"memory/{count}": partial(speed.measure_peak_memory, count) for count in (3_000, 30_000)}
    measurements["device-year/both"] = speed.measure_device_year
    measurements["fleet/cpu"] = partial(speed.measure_fleet, "cpu")
    if options.data:
        directories = [options.data / name for name in DATASET_NAMES]
        for directory in directories:
            measure = partial(accuracy.measure_compact_size, directory)
            measurements[f"table-2/default/{directory.name}"] = measure
            measurements[f"table-2/one-step/{directory.name}"] = partial(measure, max_steps=1)
        for name in accuracy.OTHER_DETECTOR_NAMES:
            measurements[f"alarm-rates/{name}"] = partial(accuracy.measure_alarm_rates, directories, name)
        for name in PAPER_DATASET_NAMES:
            directory = options.data / name
            measurements[f"table-2/paper/{name}"] = partial(
                accuracy.measure_paper_size, directory, options.epochs, options.batch_size
            )
        for title, parameters in accuracy.ABLATIONS.items():
            measurements[f"table-3/{title}"] = partial(
                accuracy.measure_variant, options.data, title, parameters, (0, 1, 2)
            )
    run_cached_measurements(parser, options, measurements)
