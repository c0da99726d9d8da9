"""The detectors that the pipeline can run. A `DetectorSpec` has all that is specific to one of them."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from monitor import detectors
from monitor.core import names
from monitor.core.enums import Stage
from monitor.core.formatting import suggest_name
from monitor.detectors import BaseDetector
from monitor.errors import Refusal
from monitor.pipeline.events.voting import VoteRule
from monitor.pipeline.postponement import RefitPostponement
from monitor.settings.models import DeviceSettings, PeakSettings

# Entry point groups. A factory is imported only where its detector is enabled; a spec is imported at start-up.
FACTORY_GROUP = "monitor.detectors"
SPEC_GROUP = "monitor.detector_specs"
_log = logging.getLogger(__name__)


def _get_no_parameters(settings: DeviceSettings, signals: Sequence[str]) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class DetectorSpec:
    title: str  # its name on the pages
    factory: Callable[..., BaseDetector]  # called with the result of `get_parameters`
    baseline_text: str = "the expected value"  # completes "Flow 3 m³/h above …" in an event's description
    refit_weeks: int = 4
    # The hourly values of all signals, those of the main signals, or the results of `compute_spreads`.
    input_kind: Literal["values", "main values", "spreads"] = "values"
    learns_brief_events: bool = False  # even unreviewed, so that blips which recur raise its limits
    stage: Stage = Stage.FAST
    vote_rule: VoteRule = VoteRule()  # noqa: RUF009 (it is frozen)
    # The factory's arguments, from the device's settings and input signals. Models are refitted when they change.
    get_parameters: Callable[[DeviceSettings, Sequence[str]], dict[str, Any]] = _get_no_parameters
    version: tuple[str, ...] = ()  # models are refitted when it changes, since new code may not read old ones
    single_signal_text: str | None = None  # replaces `baseline_text` on a device that has no other signal
    spans_modes: bool = False  # one model serves all inferred modes, so that a mode at an unusual time is an alarm
    postponement: RefitPostponement | None = None  # of a refit that is due; a new label or setting ends it
    has_exact_context: bool = False  # no score depends on a step before `context`, so a run scores only its new hours

    def create_detector(self, parameters: Mapping[str, Any], given_columns: Sequence[int] = ()) -> BaseDetector:
        """Create an unfitted detector. If it has the attribute `given`, it predicts from these but skips them."""
        detector = self.factory(**parameters)
        if not isinstance(detector, BaseDetector):
            raise TypeError(f"The factory of {self.title!r} returned a {type(detector).__name__}, not a BaseDetector")
        if hasattr(detector, "given"):
            detector.given = list(given_columns)
        detector.adaptive_threshold = False  # the pipeline compares with `threshold_`, and its refits follow shifts
        return detector


def _make_factory(class_name: str, **defaults: Any) -> Callable[..., BaseDetector]:
    """Look the class up only when it is called, since importing numba or torch takes seconds."""
    return lambda **parameters: getattr(detectors, class_name)(**defaults, **parameters)


def _reject_creation() -> BaseDetector:
    raise TypeError(
        f"{names.SISTERS!r} needs several devices, so `monitor.pipeline.sisters` scores it without a detector"
    )


def _get_relation_parameters(settings: DeviceSettings, signals: Sequence[str]) -> dict[str, Any]:
    """The errors of a device's only signal are its whole variation, and no model error can multiply them."""
    return {"limits": ((1, 1.2), (7, 1.0))} if len(signals) == 1 else {}


def _get_dbscan_parameters(settings: DeviceSettings, signals: Sequence[str]) -> dict[str, Any]:
    return {"radius": settings.dbscan_radius} if settings.dbscan_radius else {}


def _get_peak_parameters(settings: DeviceSettings, signals: Sequence[str]) -> dict[str, Any]:
    if not settings.peaks:
        return {}
    signal_settings = [settings.peaks.get(signal, PeakSettings()) for signal in signals]
    return {
        "window_size": [peak.window for peak in signal_settings],
        "threshold": [peak.threshold for peak in signal_settings],
        "influence": [peak.influence for peak in signal_settings],
        "calibrate": False,  # calibration would raise the configured thresholds
    }


DETECTOR_SPECS = {
    "relation": DetectorSpec(
        "Relation between signals",
        _make_factory("RelationDetector"),
        "what the other signals imply",
        single_signal_text="its usual value",
        refit_weeks=1,
        postponement=RefitPostponement(),
        vote_rule=VoteRule(min_level=1.4, min_evidence=1, unconfirmed_factor=4),
        get_parameters=_get_relation_parameters,
    ),
    "forecast": DetectorSpec(
        "Sudden change",
        _make_factory("ForecastBand"),
        "its forecast",
        refit_weeks=1,
        postponement=RefitPostponement(),
        vote_rule=VoteRule(min_evidence=8, unconfirmed_factor=2),
    ),
    "spread": DetectorSpec(
        "Fluctuation",
        _make_factory("SpreadDetector", limits=((1, 2.0), (5, 2.5)), adaptive=True),
        "its usual movement",
        refit_weeks=1,
        postponement=RefitPostponement(),
        input_kind="spreads",
        learns_brief_events=True,
        version=("excursions",),
    ),
    "wear": DetectorSpec(
        "Slow wear",
        _make_factory("WearDetector", limits=((167, 9.0),), trend_gain=2.25),
        "what the other signals used to imply",
        single_signal_text="its former value",
        refit_weeks=2,
        vote_rule=VoteRule(min_evidence=1),
        version=("trends",),
    ),
    "schedule": DetectorSpec(
        "Time of week",
        _make_factory("ScheduleDetector"),
        "its usual value at this time of the week",
        vote_rule=VoteRule(min_evidence=2, unconfirmed_factor=1.5),
        spans_modes=True,
    ),
    names.SISTERS: DetectorSpec("Distance from sisters", _reject_creation, "what its sisters show"),
    "dbscan": DetectorSpec(
        "Unusual state (DBSCAN)",
        _make_factory("DBSCANDetector"),
        "the nearest usual state",
        vote_rule=VoteRule(min_level=4, min_evidence=4, unconfirmed_factor=4, is_novelty=True),
        get_parameters=_get_dbscan_parameters,
    ),
    "peaks": DetectorSpec(
        "Peaks",
        _make_factory("PeakDetector"),
        "its recent average",
        input_kind="main values",
        vote_rule=VoteRule(min_level=2, min_evidence=8, unconfirmed_factor=4, is_novelty=True),
        get_parameters=_get_peak_parameters,
    ),
    "tcga": DetectorSpec(
        "Neural forecast (MTAD-TCGA)",
        _make_factory("TCGAResidualDetector"),
        "the neural forecast",
        stage=Stage.SLOW,
        spans_modes=True,  # its window shows the mode, and a change of the modes would cost a fit from new weights
        postponement=RefitPostponement(max_weeks=16, max_growth=1, max_level=1, tolerated_fraction=0.05),
        has_exact_context=True,
        vote_rule=VoteRule(min_level=2, min_evidence=8, unconfirmed_factor=4, is_novelty=True),
    ),
    # No pruning, since a higher sensitivity lowers the threshold to where pruned scores are only upper bounds.
    "damp": DetectorSpec(
        "Unusual shape (DAMP)", _make_factory("DAMP", window_size=24, prune=False), "the most similar earlier stretch"
    ),
    "ma": DetectorSpec("Moving average", _make_factory("MovingAverage", calibrate=True), "its moving average"),
    "ema": DetectorSpec(
        "Exponential moving average", _make_factory("ExponentialMovingAverage", calibrate=True), "its moving average"
    ),
    "shift": DetectorSpec("Lasting shift", _make_factory("ShiftDetector"), "a forecast from its own past"),
}
# These always run, and have no model or spec.
CHECK_TITLES = {names.LIMITS: "Fixed limits", names.OPERATION: "Stops and codes", names.HEALTH: "Data checks"}


def get_detector_spec(name: str, specs: Mapping[str, DetectorSpec] = DETECTOR_SPECS) -> DetectorSpec:
    if name not in specs:
        raise Refusal(f"The detector {name!r} is not installed. Install its plug-in, or take it out of `detectors`.")
    return specs[name]


def get_detector_title(name: str) -> str:
    return DETECTOR_SPECS[name].title if name in DETECTOR_SPECS else CHECK_TITLES.get(name, name)


def get_detector_stage(name: str) -> Stage:
    """An uninstalled detector belongs to the FAST stage, where it shows as failed."""
    return DETECTOR_SPECS[name].stage if name in DETECTOR_SPECS else Stage.FAST


def validate_detector_names(requested: Iterable[str], specs: Mapping[str, DetectorSpec] = DETECTOR_SPECS) -> None:
    available = [*specs, *CHECK_TITLES]
    for name in requested:
        if name not in available:
            hint = suggest_name(name, available)
            raise Refusal(f"There is no detector {name!r}.{hint} The detectors are: {', '.join(available)}.")


def validate_detector_settings(
    settings: DeviceSettings, location: str = "", specs: Mapping[str, DetectorSpec] = DETECTOR_SPECS
) -> None:
    """Refuse unknown detector names, and settings without a voter. `location` completes "No detector that runs"."""
    validate_detector_names([*settings.detectors, *settings.voters, *settings.threshold_factors], specs)
    if not set(settings.voters) & set(settings.detectors) & set(specs):
        raise Refusal(
            f"No detector that runs{location} has a vote, so no fault would be found. "
            "Name one under both `detectors` and `voters`."
        )


def is_detector_name_free(name: str) -> bool:
    """A detector's name is also that of its series, models and checkpoint, so it must not collide with those."""
    return name not in DETECTOR_SPECS and name not in names.RESERVED and bool(re.fullmatch(r"[\w-]+", name))


def register_plugins() -> None:
    """Add the installed plug-ins to DETECTOR_SPECS. A broken one fails alone, on the devices that use it."""
    try:
        installed = entry_points()
        points = [*installed.select(group=FACTORY_GROUP), *installed.select(group=SPEC_GROUP)]
    except Exception as error:  # any installed package may have damaged metadata
        _log.warning("No plug-in is available, since the installed entry points cannot be read: %r", error)
        return
    for point in sorted(points, key=lambda point: point.value):
        if is_detector_name_free(point.name):
            version = point.value, point.dist.version if point.dist else ""
            DETECTOR_SPECS[point.name] = replace(_load_plugin_spec(point), version=version)
        else:
            _log.warning("The plug-in %s is left out: rename %r to a word that is not in use", point.value, point.name)


def _load_plugin_spec(point: EntryPoint) -> DetectorSpec:
    if point.group == FACTORY_GROUP:
        return DetectorSpec(point.name, partial(_create_plugin_detector, point))
    try:
        return _import_spec(point)
    except Refusal:
        return DetectorSpec(point.name, lambda: _import_spec(point).factory())  # raises again where it is enabled


def _import_spec(point: EntryPoint) -> DetectorSpec:
    with _report_plugin_errors(point):
        spec = point.load()
        if not isinstance(spec, DetectorSpec):
            raise TypeError(f"it is a {type(spec).__name__}, not a DetectorSpec")
    return spec


def _create_plugin_detector(point: EntryPoint) -> BaseDetector:
    with _report_plugin_errors(point):
        detector = point.load()()
        if not isinstance(detector, BaseDetector):
            raise TypeError(f"it returns a {type(detector).__name__}, not a BaseDetector")
    return detector


@contextmanager
def _report_plugin_errors(point: EntryPoint) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        raise Refusal(
            f"The plug-in {point.value} fails: {error!r}. Repair it, or take it out of `detectors`."
        ) from error


register_plugins()
