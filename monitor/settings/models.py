"""Site, device, signal and rule settings."""

from collections.abc import Collection, Mapping
from datetime import timedelta
from math import nan
from typing import Annotated, Any, Literal, LiteralString, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from monitor.core.expressions import list_signals
from monitor.errors import FieldError, Refusal
from monitor.settings.alerts import AlertSettings
from monitor.settings.inheritance import Layer, merge_layers
from monitor.settings.sources import AnySourceSettings

SignalKind = Literal["measurement", "counter", "setpoint", "input", "slow", "angle", "ignored"]
TypeName = Annotated[str, StringConstraints(strip_whitespace=True, max_length=100)]
Expression = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500, pattern=r"^[^\x00]*$")
]
Treatment = Literal["ignore", "separate"]
TREATMENT_TITLES: dict[Treatment, str] = {"ignore": "Ignored", "separate": "Modelled apart"}
Criticality = Literal["low", "normal", "high"]
Sensitivity = Literal["fewest", "fewer", "normal", "more", "most"]
SENSITIVITY_FACTORS: dict[Sensitivity, float] = {"fewest": 2.0, "fewer": 1.4, "normal": 1.0, "more": 0.85, "most": 0.7}
_DEFAULT_DETECTORS = ("relation", "forecast", "spread", "wear", "schedule", "sisters", "dbscan", "peaks", "tcga")
MINUTES_PER_DAY = 24 * 60
_HOURS_PER_YEAR = 365 * 24
_MAX_HOLD_HOURS = 168


def _validate_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except KeyError, ValueError, OSError:
        raise ValueError(f"{name!r} is not a time zone; give a name such as Europe/Paris or UTC") from None
    return name


def _validate_step_minutes(minutes: int) -> int:
    if MINUTES_PER_DAY % minutes:
        raise ValueError("the step must divide a day, as 10, 15, 60 or 240 minutes do")
    return minutes


def _create_conflict_error(field_name: str, cause: LiteralString) -> PydanticCustomError:
    """Return the error of a model's validator, which a form shows beside the field `field_name`."""
    return PydanticCustomError("conflict", cause, {"field": field_name})


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*")
    @classmethod
    def _reject_nul(cls, value: object) -> object:
        if isinstance(value, str) and "\0" in value:  # Postgres cannot store NUL in text
            raise ValueError("text cannot hold a NUL character")
        return value


class Range(_Settings):
    low: float | None = None
    high: float | None = None

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.low is not None and self.high is not None and self.low >= self.high:
            raise ValueError(f"low must be under high, and {self.low:.12g} is not under {self.high:.12g}")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        """(low, high), with NaN for a missing bound: every comparison with NaN is false."""
        return nan if self.low is None else self.low, nan if self.high is None else self.high


class Period(_Settings):
    start: AwareDatetime
    end: AwareDatetime
    reason: str = ""

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.start >= self.end:
            raise ValueError("the start must be before the end")
        if self.start.year < 1970 or self.end.year >= 2200:
            raise ValueError("a period must lie in the years 1970 to 2199")
        return self


class Replacement(_Settings):
    """A part was replaced at `time`, so `signals` may have a new level."""

    time: AwareDatetime
    signals: tuple[str, ...] = Field(min_length=1)


class SignalSettings(_Settings):
    label: str = Field(default="", title="Name on screen")
    unit: str = Field(default="", title="Unit", description="Replaces the unit that the source gave.")
    main: bool = Field(default=True, title="Main")
    kind: SignalKind | None = Field(default=None, title="Kind", description="Inferred from the data when empty.")
    hold_hours: float | None = Field(
        default=None,
        gt=0,
        le=_MAX_HOLD_HOURS,
        title="Hold in hours",
        description="How long a slow signal's last reading stands.",
    )
    limits: Range = Field(default=Range(), title="Limits", description="A reading outside raises a process event.")
    possible: Range = Field(default=Range(), title="Possible values", description="A reading outside is bad data.")

    @property
    def stated_hold(self) -> timedelta:
        """How long a formula keeps using the last reading. It is computed before any kind or hold is inferred."""
        return timedelta(hours=self.hold_hours or (_MAX_HOLD_HOURS if self.kind in ("setpoint", "slow") else 0))


class RunningRule(_Settings):
    """The device runs while this signal is above this value."""

    signal: str
    above: float


class Mode(_Settings):
    """The hours in which the condition `when` holds. They are not scored, or have models of their own."""

    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
    when: Expression
    treatment: Treatment = "ignore"


class Rule(_Settings):
    """Conditions for a process event to enter the queue. An event that fails any of them is set aside."""

    name: str = Field(min_length=1)
    agree: tuple[str, ...] = Field(
        default=(), title="Signals that must deviate together", description="Signals that must deviate together."
    )
    at_least: int | None = Field(
        default=None, ge=1, title="At least so many", description="How many of them; all when empty."
    )
    min_hours: float | None = Field(default=None, title="Least length", gt=0, le=_HOURS_PER_YEAR)
    signal: str | None = Field(default=None, description="Limits the rule to events led by this signal.")
    direction: Literal["above", "below"] | None = None
    min_size: float | None = Field(
        default=None,
        gt=0,
        title="Least size",
        description="Least distance from the predicted value, in the signal's unit.",
    )

    @model_validator(mode="after")
    def _validate_conditions(self) -> Self:
        if not (self.agree or self.min_hours or self.direction or self.min_size):
            raise ValueError("a rule needs signals that agree, a least length, a direction or a size")
        if self.min_size and not self.signal:
            raise _create_conflict_error("signal", "a size is in one signal's unit, so name the signal")
        if self.at_least and self.at_least > len(self.agree):
            raise _create_conflict_error("at_least", "it asks for more signals to agree than it names")
        return self


class PeakSettings(_Settings):
    """The peak detector's parameters for one signal."""

    window: int = Field(default=35, ge=2, le=168, description="How many earlier steps a value is compared with.")
    threshold: float = Field(default=3, gt=0, description="How many deviations from their mean make a peak.")
    influence: float = Field(default=0.8, ge=0, le=1, description="A peak's weight in that mean.")


class DeviceSettings(_Settings):
    label: str = Field(default="", title="Name on screen")
    area: str = Field(default="", title="Area")
    type: TypeName = Field(default="", title="Type", description="Inferred from the data when empty.")
    compare_with_sisters: bool = Field(default=True, title="Compared with its sisters")
    criticality: Criticality = Field(default="normal", title="Criticality")
    step_minutes: Annotated[int, Field(ge=1, le=360), AfterValidator(_validate_step_minutes)] = Field(
        default=60, title="Step, in minutes"
    )
    sensitivity: Sensitivity = Field(
        default="normal",
        title="Events the team is willing to review",
        description="How many events the team is willing to review.",
    )
    detectors: tuple[str, ...] = Field(default=_DEFAULT_DETECTORS, title="Runs")
    voters: tuple[str, ...] = Field(
        default=_DEFAULT_DETECTORS,
        title="Raises events",
        description="Detectors that make events.",
    )
    threshold_factors: dict[str, Annotated[float, Field(gt=0)]] = Field(
        default_factory=dict, title="Threshold", description="Multiplies a detector's automatic threshold."
    )
    peaks: dict[str, PeakSettings] = Field(
        default_factory=dict,
        title="Peaks",
        description="By signal. With any, the peak detector no longer sets its own threshold.",
    )
    dbscan_radius: float | None = Field(
        default=None, gt=0, title="DBSCAN's radius", description="As a share of a signal's range. Automatic when empty."
    )
    running: RunningRule | None = Field(default=None, title="Runs while", description="Stops are inferred when empty.")
    starting_hours: float = Field(
        default=1,
        ge=0,
        le=72,
        title="Start-up hours to skip after a stop",
        description="How long after a stop, or a change of inferred mode, the device is not scored.",
    )
    silence_hours: float = Field(
        default=3,
        gt=0,
        le=_HOURS_PER_YEAR,
        title="Hours without data that make an event",
        description="How long without data makes an event.",
    )
    quarantine_days: int = Field(
        default=365,
        ge=1,
        le=365,
        title="Days an event is kept out of learning",
        description="How long an unaccepted event stays out of training.",
    )
    relearn_days: int = Field(
        default=30,
        ge=14,
        le=365,
        title="Days until an unconfirmed event is the new normal",
        description="An unconfirmed event this long is the new normal.",
    )
    healthy_period: Period | None = Field(
        default=None, title="Healthy period", description="Learn from this period alone."
    )
    maintenance: tuple[Period, ...] = Field(default=(), title="Maintenance")
    replacements: tuple[Replacement, ...] = Field(default=(), title="Part replaced")
    rules: tuple[Rule, ...] = Field(default=(), title="Rules")
    signals: dict[str, SignalSettings] = Field(default_factory=dict, title="Signals")
    modes: tuple[Mode, ...] = Field(default=(), max_length=20, title="Modes")
    formulas: dict[str, Expression] = Field(
        default_factory=dict, max_length=100, title="Formulas", description="Calculated signals, by name."
    )

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        if len({mode.name for mode in self.modes}) < len(self.modes):
            raise ValueError("two modes have the same name")
        for name, formula in self.formulas.items():
            if not (0 < len(name) <= 100 and name.isprintable() and name == name.strip() and "." not in name):
                raise ValueError(f"{name!r} cannot name a calculated signal: use 1 to 100 characters, and no dot")
            if calculated := self.formulas.keys() & list_signals(formula):
                raise ValueError(f"the formula of {name!r} uses the calculated signal {min(calculated)!r}")
        return self

    @property
    def expressions(self) -> list[str]:
        return [*(mode.when for mode in self.modes), *self.formulas.values()]

    @property
    def resampling_key(self) -> object:
        """All that the stored hourly values depend on. If it changes, the whole history is analysed again."""
        holds = {
            name: self.get_signal(name).stated_hold for text in self.formulas.values() for name in list_signals(text)
        }
        return self.step_minutes, self.formulas, holds

    def get_applicable_formulas(self, signals: Collection[str]) -> dict[str, str]:
        """Return the formulas whose inputs are all among `signals`. An inherited formula may not fit every device."""
        return {
            name: formula
            for name, formula in self.formulas.items()
            if name not in signals and all(signal in signals for signal in list_signals(formula))
        }

    @property
    def step(self) -> timedelta:
        return timedelta(minutes=self.step_minutes)

    def get_threshold_factor(self, detector: str) -> float:
        """Return the factor by which `sensitivity` and `threshold_factors` multiply the detector's own threshold."""
        return SENSITIVITY_FACTORS[self.sensitivity] * self.threshold_factors.get(detector, 1)

    def get_signal(self, name: str) -> SignalSettings:
        return self.signals.get(name, _DEFAULT_SIGNAL_SETTINGS)


_DEFAULT_SIGNAL_SETTINGS = SignalSettings()


class SiteSettings(_Settings):
    timezone: Annotated[str, AfterValidator(_validate_timezone)] = Field(default="UTC", title="Time zone of the site")
    pass_minutes: int = Field(
        default=5,
        ge=1,
        le=MINUTES_PER_DAY,
        title="Minutes between scheduled runs",
        description="Time between scheduled runs.",
    )
    sources: dict[str, AnySourceSettings] = Field(default_factory=dict)
    alerts: AlertSettings = AlertSettings()
    learn_from_verdicts: bool = Field(
        default=True, title="Learn from verdicts", description="Rank the queue by verdicts, and set repeats aside."
    )
    keep_readings_days: int | None = Field(
        default=None,
        ge=30,
        le=36_500,
        title="Days to keep readings",
        description="Older readings are deleted; their hourly values stay.",
    )
    max_new_devices: int = Field(
        default=1_000,
        ge=1,
        title="New devices in one load",
        description="A load that would create more devices is refused, since its pattern is probably wrong.",
    )
    defaults: dict[str, Any] = Field(default_factory=dict, description="Device settings for the whole site.")
    types: dict[TypeName, Layer] = Field(default_factory=dict, description="Device settings by device type.")

    def get_inherited_settings(self, type_name: str | None = None) -> Layer:
        """Return what a device of the type inherits. With None, the type is the one that `defaults` names, if any."""
        type_name = self.defaults.get("type", "") if type_name is None else type_name
        return merge_layers(merge_layers({}, self.defaults), self.types.get(type_name, {}))

    @model_validator(mode="after")
    def _validate_defaults(self) -> Self:
        for type_name in ("", *self.types):
            validate_settings(DeviceSettings, self.get_inherited_settings(type_name))
        return self


def validate_settings[Settings: BaseModel](model: type[Settings], values: Mapping[str, Any]) -> Settings:
    """Parse `values` as `model`, or raise a Refusal that names each invalid setting."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = error.errors()
        message = "; ".join(map(_format_validation_error, problems))
        raise Refusal(message, field_errors=list(map(_build_field_error, problems))) from None


def _format_validation_error(problem: Mapping[str, Any]) -> str:
    cause = "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc']))}: {cause}" if problem["loc"] else cause


def _build_field_error(problem: Mapping[str, Any]) -> FieldError:
    parts = (*problem["loc"], problem.get("ctx", {}).get("field"))
    path = tuple(part for part in parts if isinstance(part, str) and part != "defaults")
    cause, value = problem["msg"].removeprefix("Value error, "), problem["input"]
    if problem["type"] == "missing" or value in (None, "", (), []):
        return FieldError(path, "this is required")
    # Text is not quoted, since it may be a secret.
    return FieldError(path, cause.replace("Input", f"{value:.12g}" if isinstance(value, int | float) else "it", 1))
