"""Reads labelled datasets: directories with one .npz file per series, which has the arrays train, test and label."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monitor.detectors.base import Floats, Mask


class Dataset(NamedTuple):
    """Each list has one array per series."""

    trains: list[Floats]
    tests: list[Floats]
    labels: list[Mask]  # of the test steps


def read_dataset(directory: Path) -> Dataset:
    dataset = Dataset([], [], [])
    for path in sorted(directory.glob("*.npz")):
        with np.load(path) as arrays:
            dataset.trains.append(arrays["train"].astype(float))
            dataset.tests.append(arrays["test"].astype(float))
            dataset.labels.append(arrays["label"].astype(bool))
    return dataset


def add_data_option(parser: argparse.ArgumentParser, dataset_names: Iterable[str]) -> None:
    subdirectories = ", ".join(f"{name}/" for name in dataset_names)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIRECTORY",
        help=f"contains {subdirectories}, each with .npz files of the arrays train, test and label",
    )


def check_data_option(
    parser: argparse.ArgumentParser, data_directory: Path | None, dataset_names: Iterable[str]
) -> None:
    """Exit with a usage error if `data_directory` is set and lacks one of the datasets."""
    if data_directory:
        for name in dataset_names:
            if not any((data_directory / name).glob("*.npz")):
                parser.error(f"--data: there are no .npz files in {data_directory / name}")
