"""`RelationDetector`, `ForecastBand` and `WearDetector`, which predict each signal by ridge regression."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from monitor.detectors.base import (
    STEPS_PER_DAY,
    BaseDetector,
    Explanation,
    Floats,
    Indices,
    Mask,
    Series,
    Supervision,
    check_integer,
)
from monitor.detectors.quantiles import compute_column_quantiles, compute_median
from monitor.detectors.residual.error_scale import (
    ErrorLimits,
    ErrorScale,
    check_error_limits,
    compute_rate_limited_threshold,
    compute_resolutions,
    get_steps_per_day,
)
from monitor.detectors.residual.regression import fit_ridge_weights, impute_missing_values, shift_rows
from monitor.detectors.scaling import MinMaxScaling

_MIN_PREDICTOR_COVERAGE = 0.7  # a predictor's count of training values, relative to the most complete signal's
_INTERCEPT_FEATURE = 10.0  # large, so that the ridge penalty barely shrinks the intercept
_MIN_REST_FRACTION = 0.95  # of the values are zero
_DRIFT_WEEKS = 2
_TOLERATED_COMMON_DRIFT = 0.2  # in standard deviations
_TREND_WEEKS = 6
_MIN_TREND_CORRELATION = 0.95  # of weekly errors with time; a single step reaches 0.88


class _RegressionDetector(BaseDetector):
    """Scores the errors of a regression on the predictors: the signals with enough training values.

    The class attributes configure the features and the error scale. All errors are in standard deviations.
    """

    _lags: int  # the number of earlier steps of each predictor among the features
    _is_autoregressive: bool  # whether a signal is also predicted from its earlier steps
    _ridge: float
    _uses_squares = False  # whether the predictors' squares are features, for nonlinear relations
    _extrapolation_tolerance = 0.0  # see `_predict_from_features`
    _use_recent_days = True  # see `ErrorScale.fit`
    value_range_: Floats | None = None  # of each signal in training; detectors saved by release 0.1.0 have none
    _min_error = 0.03  # the lower bound on a signal's baseline error

    def __init__(self, limits: ErrorLimits, given: Sequence[int | str]) -> None:
        super().__init__(Supervision.SEMI_SUPERVISED)
        check_error_limits(limits)
        self.limits = limits
        self.given = given

    def _fit(self, series: Series) -> None:
        self.scaling_ = MinMaxScaling.fit(series.values)
        self.uses_time_of_day_ = series.times is not None
        scaled = np.where(self.observed_mask_, self._scale_values(series), 0)
        self.means_ = np.nanmean(scaled, axis=0)
        stds = np.nanstd(scaled, axis=0)
        self.stds_ = np.where(stds > 0, stds, 0.1)
        values = self._standardize_values(series)
        coverage = np.mean(~np.isnan(values[~series.gaps]), axis=0)
        self.predictor_mask_ = coverage >= _MIN_PREDICTOR_COVERAGE * coverage.max()

        # Imputed features are computed from the targets and leak them, so fit on the rows with the fewest of them.
        missing_counts = np.isnan(values[:, self.predictor_mask_]).sum(axis=1)
        training_mask = ~series.gaps & (missing_counts <= np.median(missing_counts[~series.gaps]))
        predictors = np.nan_to_num(values[training_mask][:, self.predictor_mask_])
        self.correlation_ = (predictors.T @ predictors / len(predictors)).astype(np.float32)
        features, predictable_mask = self._build_features(series, values)
        self.weights_, errors = self._fit_regressions(features, values, training_mask & predictable_mask)

        errors[:, self._resolve_given_columns(self.given)] = np.nan
        min_errors = np.maximum(self._min_error, compute_resolutions(values) / 2)
        steps_per_day = get_steps_per_day(series)
        self.error_scale_, scores = ErrorScale.fit_and_score(
            errors, self._get_limits(series), min_errors, steps_per_day, self._use_recent_days
        )
        self.feature_range_ = compute_column_quantiles(features[training_mask], [0.02, 0.98]).astype(np.float32)
        known_values = np.nan_to_num(values)
        self.value_range_ = np.array([known_values.min(axis=0), known_values.max(axis=0)])
        self.threshold_ = compute_rate_limited_threshold(scores[training_mask], steps_per_day)

    def _get_limits(self, series: Series) -> ErrorLimits:
        return self.limits

    def _fit_regressions(
        self, features: Floats, values: Floats, training_mask: Mask
    ) -> tuple[NDArray[np.float32], Floats]:
        """Return the weights (features × signals) and the absolute out-of-fold errors, NaN where there is none."""
        targets = values.copy("F")
        targets[:, self.predictor_mask_] = features[:, : self.predictor_mask_.sum()]  # with their imputed values
        weights = np.zeros((features.shape[1], values.shape[1]), np.float32)  # float32 halves the saved size
        errors = np.full_like(values, np.nan)
        # The predictors share one fit. Every other signal is fitted alone, on the rows where it has a value.
        target_groups = [np.flatnonzero(self.predictor_mask_), *np.flatnonzero(~self.predictor_mask_)[:, None]]
        for signals in target_groups:
            row_mask = training_mask & ~np.isnan(targets[:, signals]).any(axis=1)
            if row_mask.any():
                cells = np.ix_(row_mask, signals)
                weights[:, signals], out_of_fold = fit_ridge_weights(
                    features[row_mask], targets[cells], self._get_excluded_features(signals), self._ridge
                )
                errors[cells] = np.abs(values[cells] - out_of_fold)
        return weights, errors

    def _explain(self, series: Series) -> Explanation:
        if self.uses_time_of_day_ and series.times is None:
            raise ValueError("X must have a DatetimeIndex, because the detector was fitted with the time of day")
        standardized = self._standardize_values(series)
        features, predictable_mask = self._build_features(series, standardized)
        targets = np.where(predictable_mask[:, None], standardized, np.nan)
        predictions, errors = self._predict_from_features(features, targets)

        # One faulty signal corrupts the predictions of all others. So predict them again with each step's top
        # contributor treated as missing, and use whichever prediction has the smaller error.
        error_ratios = np.nan_to_num(errors / self.error_scale_.error_limits.min(axis=0))
        top_contributor_mask = (error_ratios > 1) & (error_ratios == error_ratios.max(axis=1, keepdims=True))
        if top_contributor_mask.any():
            masked_features, _ = self._build_features(series, np.where(top_contributor_mask, np.nan, standardized))
            masked_predictions, masked_errors = self._predict_from_features(masked_features, targets)
            is_improved = (masked_errors < errors) & ~top_contributor_mask
            predictions = np.where(is_improved, masked_predictions, predictions)
            errors = np.where(is_improved, masked_errors, errors)

        contributions = self.error_scale_.score_errors(errors)
        expected = self.scaling_.inverse_transform(self.means_ + predictions * self.stds_)
        is_scored = np.isfinite(self.error_scale_.error_limits[0]) & predictable_mask[:, None]
        return Explanation(contributions.max(axis=1), contributions, np.where(is_scored, expected, np.nan))

    def _predict_from_features(self, features: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """Return the predictions and their absolute errors.

        A new season or load moves features outside `feature_range_`, where the model is unreliable without a fault. So
        each error is reduced by `_extrapolation_tolerance` × the extrapolated amount of its prediction, and by all of
        the amount that is due to `given` signals. A prediction leaves `value_range_` only as far as its target does.
        """
        predictions, tolerances = features @ self.weights_, np.full(features.shape[1], self._extrapolation_tolerance)
        if self.value_range_ is not None:
            predictions = predictions.clip(
                np.fmin(self.value_range_[0], targets), np.fmax(self.value_range_[1], targets)
            )
            is_given = np.zeros(len(self.predictor_mask_), bool)
            is_given[self._resolve_given_columns(self.given)] = True
            given_features = np.flatnonzero(
                np.tile(is_given[self.predictor_mask_], 1 + self._lags + self._uses_squares)
            )
            tolerances[given_features] = max(self._extrapolation_tolerance, 1)
        extrapolation = np.abs(features - features.clip(*self.feature_range_))
        tolerance = tolerances * extrapolation @ np.abs(self.weights_)
        return predictions, np.maximum(np.abs(targets - predictions) - tolerance, 0)

    def _standardize_values(self, series: Series) -> Floats:
        return np.asarray((self._scale_values(series) - self.means_) / self.stds_)

    def _scale_values(self, series: Series) -> Floats:
        """Return the scaled values in Fortran order, in which sums over a few signals are several times faster."""
        return self.scaling_.transform(np.asfortranarray(series.values))

    def _build_features(self, series: Series, standardized: Floats) -> tuple[Floats, Mask]:
        """Return the feature matrix, and a mask of the steps that can be predicted.

        The columns are, in order: the predictors, the predictors at each lag, their squares if `_uses_squares`, the
        intercept, and two harmonics of the time of day if `uses_time_of_day_`.
        """
        predictors = standardized[:, self.predictor_mask_]
        blocks = [impute_missing_values(predictors, self.correlation_)]
        for lag in range(1, self._lags + 1):
            lagged = shift_rows(predictors, lag)
            blocks.append(np.where(np.isnan(lagged) | np.isnan(predictors), blocks[-1], lagged))
        if self._uses_squares:
            blocks.append(blocks[0].clip(-3, 3) ** 2 / 2)
        blocks.append(np.full((len(predictors), 1), _INTERCEPT_FEATURE))
        if self.uses_time_of_day_ and series.times is not None:
            angle = 2 * np.pi * ((series.times - series.times.astype("M8[D]")) / np.timedelta64(1, "D"))
            blocks.append(np.column_stack([wave(harmonic * angle) for harmonic in (1, 2) for wave in (np.sin, np.cos)]))

        predictable_mask = ~series.gaps
        if self._is_autoregressive:  # a predictor that goes missing or returns makes the forecast jump
            predictable_mask &= (np.isnan(shift_rows(predictors, 1)) == np.isnan(predictors)).all(axis=1)
        return np.hstack(blocks), predictable_mask

    def _get_excluded_features(self, signals: Indices) -> Indices:
        """Return, for each target in `signals`, the indices of the features that would leak its value."""
        if not self.predictor_mask_[signals[0]]:
            return np.empty((1, 0), np.intp)
        block_count = 1 if self._is_autoregressive else 1 + self._lags + self._uses_squares
        return np.arange(len(signals))[:, None] + len(signals) * np.arange(block_count)


class RelationDetector(_RegressionDetector):
    """Predicts each signal from the other signals. Detects offsets, drift and broken correlations.

    `given` lists the columns, such as set-points, that are used as predictors but are not scored.
    """

    _lags = 1
    _is_autoregressive = False
    _ridge = 3e-3
    _uses_squares = True
    _extrapolation_tolerance = 0.5
    _min_error = 0.06

    def __init__(self, limits: ErrorLimits = ((1, 8.0), (7, 2.75)), given: Sequence[int | str] = ()) -> None:
        super().__init__(limits, given)


class ForecastBand(_RegressionDetector):
    """Predicts each signal from its last two steps and the other signals' last three. Detects sudden changes.

    A change that the other signals explain, such as a load change, raises no alarm.
    """

    _lags = 2
    _is_autoregressive = True
    _ridge = 1e-4

    def __init__(self, limits: ErrorLimits = ((1, 3.75), (5, 5.0)), given: Sequence[int | str] = ()) -> None:
        super().__init__(limits, given)


class WearDetector(RelationDetector):
    """Predicts each signal from the other signals with a model of older data. Detects drift over months.

    A model that is refitted every week absorbs slow wear and never alarms. This detector excludes the later half of
    its training data, but at most `memory` steps, and by default alarms only on errors that are sustained for days.

    Wear grows steadily, whereas a new supply or setting moves a signal in steps. So the limits of a signal are divided
    by `trend_gain` if its weekly median errors in the last six weeks of the training data lie on a line.

    Wear affects few signals, whereas a season moves most of them away from the old model. So all limits rise with the
    error that most signals have in the last two weeks of the training data.
    """

    _uses_squares = False
    _extrapolation_tolerance = 2.0
    _use_recent_days = False
    _min_error = 0.15  # strongly correlated signals shift slightly after every maintenance

    def __init__(
        self,
        limits: ErrorLimits = ((167, 6.0),),
        given: Sequence[int | str] = (),
        memory: int = 2160,
        trend_gain: float = 1.0,
    ) -> None:
        super().__init__(limits, given)
        check_integer("memory", memory)
        if not trend_gain >= 1:
            raise ValueError(f"trend_gain must be at least 1: got {trend_gain!r}")
        self.memory = memory
        self.trend_gain = trend_gain

    def _get_limits(self, series: Series) -> ErrorLimits:
        """Scale the durations, which count steps with a value, so that they span the same time on a single shift."""
        steps = np.flatnonzero(~series.gaps)
        coverage = len(steps) / (steps[-1] - steps[0] + 1)
        return [(int(duration * coverage) // 2 * 2 + 1, multiple) for duration, multiple in self.limits]

    def _fit(self, series: Series) -> None:
        steps = np.flatnonzero(~series.gaps)
        last_early_step = steps[max(len(steps) // 2, len(steps) - self.memory)]
        early_values = series.values.copy()
        early_values[last_early_step + 1 :] = np.nan
        # A set-point's effect can be fitted only after it has changed, so include two days at another value.
        for column in self._resolve_given_columns(self.given):
            valid_steps = steps[~np.isnan(series.values[steps, column])]
            changed_steps = valid_steps[series.values[valid_steps, column] != series.values[valid_steps[:1], column]]
            if len(changed_steps):
                stop = changed_steps[min(len(changed_steps) - 1, 2 * get_steps_per_day(series))] + 1
                early_values[:stop] = series.values[:stop]
        self.observed_mask_ &= (~np.isnan(early_values)).sum(axis=0) >= min(STEPS_PER_DAY, len(steps) // 4)
        super()._fit(replace(series, values=early_values))
        gains = np.where(self._mask_trending_signals(series), self.trend_gain, 1)
        # A signal that was at rest, such as a cooling valve in winter, has no former relation to drift from.
        is_resting = np.sum(early_values == 0, axis=0) > _MIN_REST_FRACTION * np.sum(~np.isnan(early_values), axis=0)
        limits = np.where(is_resting, np.inf, self.error_scale_.error_limits / gains)
        self.error_scale_ = replace(self.error_scale_, error_limits=limits)
        # With these limits, a worn signal is already kept out of the other signals' predictions.
        drift_factor = max(self._compute_common_drift(series) / _TOLERATED_COMMON_DRIFT, 1)
        self.error_scale_ = replace(self.error_scale_, error_limits=limits * drift_factor)

    def _mask_trending_signals(self, series: Series) -> Mask:
        is_trending = np.zeros(series.values.shape[1], bool)
        for signal, medians in enumerate(self._compute_weekly_errors(series, _TREND_WEEKS)):
            if len(medians) == _TREND_WEEKS and np.ptp(medians) > 0:
                is_trending[signal] = abs(np.corrcoef(medians, range(_TREND_WEEKS))[0, 1]) > _MIN_TREND_CORRELATION
        return is_trending

    def _compute_common_drift(self, series: Series) -> float:
        """Return the recent error that two thirds of the scored signals reach, or 0 for fewer than three signals."""
        drifts = [abs(np.mean(medians)) for medians in self._compute_weekly_errors(series, _DRIFT_WEEKS) if medians]
        return float(np.quantile(drifts, 1 / 3, method="lower")) if len(drifts) >= 3 else 0.0

    def _compute_weekly_errors(self, series: Series, week_count: int) -> list[list[float]]:
        """Return each signal's median signed errors of the last `week_count` weeks, or of as many as there are.

        As many weeks without values are skipped, since the weeks of an alarm are left out of training.
        """
        steps_per_week, signal_count = 7 * get_steps_per_day(series), series.values.shape[1]
        if not (step_count := min(len(series.values) // steps_per_week, 2 * week_count) * steps_per_week):
            return [[] for _ in range(signal_count)]
        series = Series(series.values[-step_count:], None if series.times is None else series.times[-step_count:])
        expected = self._explain(series).expected
        assert expected is not None
        errors = self._standardize_values(series) - self._standardize_values(replace(series, values=expected))
        return [
            [compute_median(week) for week in weeks if not np.isnan(week).all()][-week_count:]
            for weeks in errors.T.reshape(signal_count, -1, steps_per_week)
        ]
