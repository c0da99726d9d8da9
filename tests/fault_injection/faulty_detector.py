"""A plug-in detector that fails on request. It is controlled through files, since it runs in other processes."""

import ctypes
import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from monitor.detectors import BaseDetector, Explanation

CONTROL_DIRECTORY_VARIABLE = "FAULTY_DETECTOR_DIRECTORY"
FAULT_FILE = "fault.json"  # exists while a fault is requested
PID_FILE = "faulted_pids"  # a line for each fit that triggered a fault


class FaultyDetector(BaseDetector):
    def _fit(self, series):
        _trigger_fault(Path(os.environ[CONTROL_DIRECTORY_VARIABLE]), signal_count=series.values.shape[1])
        self.median_ = np.nanmedian(series.values, axis=0)
        self.spread_ = np.nanstd(series.values, axis=0) + 1e-12

    def _explain(self, series):
        distances = np.nan_to_num(np.abs(series.values - self.median_) / self.spread_)
        return Explanation(distances.max(axis=1), distances, np.broadcast_to(self.median_, distances.shape))


def _trigger_fault(control_directory, signal_count):
    fault_path = control_directory / FAULT_FILE
    try:
        fault = json.loads(fault_path.read_text())
    except FileNotFoundError:
        return
    if fault["signal_count"] not in (None, signal_count):
        return
    with (control_directory / PID_FILE).open("a") as pid_file:
        print(os.getpid(), file=pid_file)
    print("Output of a plug-in must not corrupt the messages to the parent process.")
    match fault["kind"]:
        case "raise":
            raise ArithmeticError("injected fault")
        case "exit":
            sys.exit(3)
        case "crash":
            os._exit(70)
        case "hang":
            ctypes.PyDLL(None).sleep(10**6)  # holds the GIL, so no other thread of the process runs
        case "block":
            while fault_path.exists():
                time.sleep(0.05)
