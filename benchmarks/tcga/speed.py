"""Time and memory. `MTADTCGA` is timed through `fit` and `decision_function`, the baseline on a prebuilt batch."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.result_cache import Rows
from benchmarks.tcga.literal_network import LiteralNetwork
from monitor.detectors import MTADTCGA, fit_together
from monitor.detectors.base import Floats

LITERAL_BATCH_SIZE = 256
ROUND_COUNT = 3
FLEET_SIZE = 100
SEPARATE_FIT_COUNT = 5


def make_cycles(step_count: int, signal_count: int) -> Floats:
    """Return noisy daily sine waves with random phases."""
    rng = np.random.default_rng(0)
    angles = np.arange(step_count)[:, None] * 2 * np.pi / 24
    return np.sin(angles + rng.uniform(0, 6, signal_count)) + 0.1 * rng.normal(size=(step_count, signal_count))


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time, or with one thread and no GPU the CPU time, which other processes affect less."""
    clock = time.process_time if torch.get_num_threads() == 1 and not torch.cuda.is_available() else time.perf_counter
    start = clock()
    function()
    return clock() - start


def measure_training_rate(values: Floats, device: str = "cpu") -> float:
    """Return windows per second, from the time that two more epochs add to a fit."""
    one_epoch, three_epochs = (MTADTCGA.paper(n_epochs=epoch_count, device=device) for epoch_count in (1, 3))
    extra_seconds = measure_seconds(lambda: three_epochs.fit(values)) - measure_seconds(lambda: one_epoch.fit(values))
    return (three_epochs.steps_trained_ - one_epoch.steps_trained_) * three_epochs.batch_size / extra_seconds


def measure_throughput(signal_count: int) -> Rows:
    values = make_cycles(1025, signal_count)  # gives only full batches, after a quarter is held out
    detector = MTADTCGA.paper(n_epochs=1, device="cpu").fit(values)
    network = LiteralNetwork(signal_count, detector.window_size_, detector.hidden_size)
    optimizer = torch.optim.Adam(network.parameters())
    windows = torch.rand(LITERAL_BATCH_SIZE, detector.window_size_, signal_count)

    def train_literal_network() -> None:
        optimizer.zero_grad()
        forecast, reconstruction = network(windows)
        loss = (forecast - windows[:, 0]).square().mean().sqrt() + (reconstruction - windows).square().mean().sqrt()
        loss.backward()
        optimizer.step()

    @torch.no_grad()
    def score_literal_network() -> None:
        network(windows)

    train_literal_network()  # the warm-ups; `fit` has warmed up the detector
    score_literal_network()
    rates: dict[str, list[tuple[float, float]]] = {"training": [], "scoring": []}
    for _ in range(ROUND_COUNT):
        literal_rate = LITERAL_BATCH_SIZE / measure_seconds(train_literal_network)
        rates["training"].append((literal_rate, measure_training_rate(values)))
        literal_rate = LITERAL_BATCH_SIZE / measure_seconds(score_literal_network)
        rates["scoring"].append(
            (literal_rate, len(values) / measure_seconds(lambda: detector.decision_function(values)))
        )

    rows: Rows = []
    for task, task_rates in rates.items():
        literal_rate, rate = np.max(task_rates, axis=0).tolist()
        ratio = rate / literal_rate
        rows.append(
            {"signals": signal_count, "windows a second": task, "literal": literal_rate, "ours": rate, "ratio": ratio}
        )
    return rows


def measure_peak_memory(step_count: int) -> Rows:
    """Measure the peak resident set size of a new process. Linux only."""
    code = f"""
from benchmarks.tcga.speed import MTADTCGA, make_cycles
values = make_cycles({step_count}, 38)
MTADTCGA.paper(max_steps=20, device="cpu").fit(values).decision_function(values)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    kilobytes = int(subprocess.check_output([sys.executable, "-c", code]))
    return [{"steps of 38 signals": step_count, "peak MB": kilobytes / 1024}]


def measure_device_year() -> Rows:
    """Time a fit on one year of 7 signals. The paper's 40 epochs are extrapolated from one and two epochs."""
    values = make_cycles(8760, 7)
    MTADTCGA(device="cpu").fit(values[:200])  # a warm-up
    compact_seconds = measure_seconds(lambda: MTADTCGA(device="cpu").fit(values))
    one_epoch_seconds, two_epoch_seconds = (
        measure_seconds(partial(MTADTCGA.paper(n_epochs=epoch_count, device="cpu").fit, values))
        for epoch_count in (1, 2)
    )
    paper_seconds = one_epoch_seconds + 39 * (two_epoch_seconds - one_epoch_seconds)
    return [
        {"compact size, s": compact_seconds, "paper's size, s": paper_seconds, "ratio": paper_seconds / compact_seconds}
    ]


def measure_fleet(device: str, fleet_size: int = FLEET_SIZE) -> Rows:
    """Time `fit_together` against `fit`, each per year of 7 signals."""
    values = make_cycles(8760, 7)
    fit_together([MTADTCGA(device=device, max_steps=4)], [values[:200]])  # the warm-ups
    MTADTCGA(device=device, max_steps=4).fit(values[:200])
    detectors = [MTADTCGA(device=device, seed=seed) for seed in range(fleet_size)]
    separate = measure_seconds(lambda: [detector.fit(values) for detector in detectors[:SEPARATE_FIT_COUNT]])
    together = measure_seconds(lambda: fit_together(detectors, [values] * fleet_size))
    separate, together = separate / SEPARATE_FIT_COUNT, together / fleet_size
    return [{"on": device, "one at a time, s": separate, "together, s": together, "ratio": separate / together}]
