"""The stored names of a device's series, models and checkpoints. Changing a value invalidates users' databases.

A detector's scores, models and checkpoint are stored under the detector's name.
"""

from collections.abc import Iterable

# The checks that need no model. Their names appear beside detector names in events, findings and `--detector`.
HEALTH = "health"
LIMITS = "limits"
OPERATION = "operation"

# The detector that compares sisters. Its models are the device's weekly samples.
SISTERS = "sisters"
SISTER_REFERENCES = "sisters/references"  # a model that the comparison across devices provides
SISTER_PROBLEMS = "sisters/problems"  # a series: those that a sister's profile finds in a new device

# Series
HOURLY_STATISTICS = ("mean", "low", "high", "last", "placeholders", "trimmed", "starts")  # the fields of `Hourly`
INPUTS = "inputs"  # the detector input of counters and forward-filled signals; for other signals it is the mean
CORRECTIONS = "inputs/corrections"  # the mean without isolated bad readings, in the hours that have some
STARTS = "inputs/starts"  # the input of `spread` on a device that cycles
PROBLEMS = "problems"
STATES = "states"
# The fields of `Operation`
OPERATION_SERIES = ("operation/stop limits", "operation/demands", "operation/new codes", "operation/new inputs")

# Checkpoints
RESAMPLING = "resampling"
PROFILE = "profile"  # also the name of the model that produces INPUTS, PROBLEMS and STATES
EVENTS = "events"
OVERRIDE = "trial"  # `until` is the first hour with a model that was fitted under `--detector`
PREFIT = "ahead"  # exists once the models of a coming week are fitted
ANALYSIS = "analysis"  # has the error that stopped the device's whole analysis

RESERVED = frozenset(
    {HEALTH, LIMITS, OPERATION, INPUTS, PROBLEMS, STATES, RESAMPLING, PROFILE, EVENTS, OVERRIDE, PREFIT, ANALYSIS}
)


def get_checkpoint_name(step_name: str, detector_override: tuple[str, ...]) -> str:
    """Give each `detector_override` its own checkpoint, so that work done under another override is repeated."""
    return " ".join([step_name, *sorted(detector_override)])


def get_hourly_name(statistic: str = "mean") -> str:
    return f"hourly/{statistic}"


def get_contributions_name(detector: str) -> str:
    return f"{detector}/blame"


def get_expected_name(detector: str) -> str:
    return f"{detector}/expected"


def has_signal_units(series_name: str) -> bool:
    """Return whether a computed series holds values of signals, rather than scores or codes."""
    return series_name in (INPUTS, CORRECTIONS) or series_name.endswith(get_expected_name(""))


def list_output_names(detector: str) -> list[str]:
    """List the series that one detector writes."""
    return [detector, get_contributions_name(detector), get_expected_name(detector)]


def list_series_names(detectors: Iterable[str]) -> list[str]:
    """List all series of a device that runs `detectors`."""
    outputs = [name for detector in (*detectors, LIMITS) for name in list_output_names(detector)]
    return [
        *map(get_hourly_name, HOURLY_STATISTICS),
        INPUTS,
        CORRECTIONS,
        STARTS,
        PROBLEMS,
        SISTER_PROBLEMS,
        STATES,
        *OPERATION_SERIES,
        *outputs,
    ]
