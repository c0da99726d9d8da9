"""`DBSCANDetector`: a step is anomalous when it lies outside every large cluster of the training steps."""

from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike

from monitor.detectors.base import (
    STEPS_PER_DAY,
    ChunkScorer,
    Explanation,
    Floats,
    Indices,
    Mask,
    OnlineDetector,
    Series,
    check_integer,
)
from monitor.detectors.neighbors import (
    Edges,
    Float32s,
    PointBuffer,
    PointIndex,
    build_point_index,
    compute_core_distances,
    compute_spanning_edges,
    compute_spatial_order,
    create_point_buffer,
    find_nearest_and_extend,
    find_nearest_indices,
)
from monitor.detectors.scaling import MinMaxScaling, compute_median_changes

_NOISE = -1  # the cluster number of a point that is in no cluster
_STEPS_PER_MONTH = 30 * STEPS_PER_DAY
_RADIUS_QUANTILE = 0.98  # the fraction of the training distances that the initial radius covers
_MIN_RADIUS = 0.02  # in training ranges
_MIN_COVERAGE = 0.25  # a signal with relatively fewer values would consist mostly of its imputed mean
_RADIUS_MARGIN = 1.001  # quantized points can be exactly one radius apart, where rounding would decide the clusters
_MAX_DRIFT_POINTS = 4096  # bounds a stream's cost per step


class RadiusTooSmallError(ValueError):
    """The given `radius` forms no large cluster."""


class DBSCANDetector(OnlineDetector):
    """The score is the distance to the nearest core point of a large cluster, divided by the radius.

    The points are trailing means of `window_size` scaled steps. A cluster is large if it has at least the fraction
    `min_cluster_share` of the points. If `radius` is None, it is widened until large clusters have the fraction
    `normal_share`. Training uses a random sample of `max_points` steps, or all steps if that is None.

    With `follow_drift`, a scored point inside a large cluster extends that cluster a day later. So the clusters track
    a slow, seasonal drift by a fraction of the radius per day, while a jump remains anomalous.
    """

    def __init__(
        self,
        window_size: int = 4,
        radius: float | None = None,
        min_samples: int = 5,
        min_cluster_share: float = 0.05,
        normal_share: float = 0.9,
        max_points: int | None = 2000,
        follow_drift: bool = True,
    ) -> None:
        super().__init__()
        check_integer("window_size", window_size)
        check_integer("min_samples", min_samples)
        if max_points is not None:
            check_integer("max_points", max_points, minimum=min_samples)
        if radius is not None and not radius > 0:
            raise ValueError(f"radius must be above 0, or None for an automatic radius: got {radius}")
        if not (0 <= min_cluster_share <= 1 and 0 < normal_share <= 1):
            raise ValueError(
                f"min_cluster_share and normal_share must be from 0 to 1: got {min_cluster_share} and {normal_share}"
            )
        self.window_size = window_size
        self.radius = radius
        self.min_samples = min_samples
        self.min_cluster_share = min_cluster_share
        self.normal_share = normal_share
        self.max_points = max_points
        self.follow_drift = follow_drift

    @property
    def context(self) -> int:
        drift_steps = _STEPS_PER_MONTH + 7 * STEPS_PER_DAY  # reaches back to the training data of a monthly refit
        return self.window_size - 1 + (drift_steps if self.follow_drift else 0)

    def clusters(self, X: ArrayLike) -> Indices:
        """Return each step's cluster: that of the nearest core point within the radius, or -1 for noise and gaps.

        Clusters are numbered by descending size, and those below `n_large_clusters_` are normal. On the training data,
        the result is that of ordinary DBSCAN.
        """
        means, weights = self._compute_means_and_weights(self.scaling_.transform(self._to_scoring_series(X).values))
        nearest_indices, distances = _find_nearest(self.core_points_, means, weights)
        is_clustered = (distances <= self.radius_) & weights.any(axis=1)
        return np.where(is_clustered, self.core_clusters_[nearest_indices], _NOISE).astype(np.int64)

    def _fit(self, series: Series) -> None:
        self.scaling_ = MinMaxScaling.fit(series.values)
        scaled = self.scaling_.transform(series.values)
        value_counts = (~np.isnan(scaled)).sum(axis=0)
        self.feature_mask_ = value_counts >= _MIN_COVERAGE * value_counts.max()
        means, fill_ratios = self._compute_trailing_means(scaled)
        points = self._sample_training_points(means, fill_ratios > 0)
        order = compute_spatial_order(points)
        index = build_point_index(points[:, order])
        core_distances = compute_core_distances(index, min(self.min_samples, len(order)))
        initial_radius = self.radius or max(
            float(np.quantile(core_distances, _RADIUS_QUANTILE)),
            self._compute_min_radius(scaled),
            _estimate_monthly_drift(points, order, len(scaled)) if self.follow_drift else 0,
        )
        edges = compute_spanning_edges(index, core_distances, initial_radius)
        self.radius_ = self.radius or self._widen_radius(core_distances, edges, initial_radius)

        clusters, cluster_sizes = _compute_clusters(self.radius_, core_distances, edges)
        self.n_large_clusters_ = int((cluster_sizes >= self.min_cluster_share * len(order)).sum())
        if not self.n_large_clusters_:
            raise RadiusTooSmallError(f"radius {self.radius} gives no large cluster: increase it, or pass radius=None")
        self.core_points_ = np.ascontiguousarray(index.points[:, clusters != _NOISE])
        if self.max_points:  # quantizing the points reduces their saved size to a third
            grid_step = 2.0 ** np.floor(np.log2(self.radius_ / 24))
            self.core_points_ = (np.rint(self.core_points_ / grid_step) * grid_step).astype(np.float16)
        self.core_clusters_ = clusters[clusters != _NOISE].astype(np.int32)

        # Scaled by this weight, a single step's typical distance from its trailing mean is within the radius.
        step_distances = np.linalg.norm(np.where(fill_ratios > 0, scaled - means, 0), axis=1)[fill_ratios.any(axis=1)]
        typical_distance = float(np.quantile(step_distances, _RADIUS_QUANTILE))
        self.partial_window_weight_ = self.radius_ / max(self.radius_, typical_distance)
        self.threshold_ = 1.0

    def _follower(self) -> ChunkScorer:
        signal_count = len(self.observed_mask_)
        normal_index = build_point_index(self.core_points_[:, self.core_clusters_ < self.n_large_clusters_])
        drift_points = create_point_buffer(signal_count, _MAX_DRIFT_POINTS, delay=STEPS_PER_DAY)
        previous_steps = np.full((self.window_size - 1, signal_count), np.nan)

        def score_chunk(chunk: Series) -> Explanation:
            scaled = np.concatenate([previous_steps, self.scaling_.transform(chunk.values)])
            previous_steps[:] = scaled[len(chunk.values) :]
            means, weights = self._compute_means_and_weights(scaled)
            rows = slice(len(previous_steps), None)
            return self._score_steps(
                normal_index, drift_points, np.nan_to_num(scaled[rows]), means[rows], weights[rows]
            )

        return score_chunk

    def _score_steps(
        self, normal_index: PointIndex, drift_points: PointBuffer, values: Floats, means: Floats, weights: Floats
    ) -> Explanation:
        """Explain the scaled `values` and their trailing `means`, and extend `drift_points`."""
        is_present = weights > 0
        queries = np.stack((means, values), axis=1, dtype=np.float32)
        query_weights = np.stack((weights, is_present), axis=1, dtype=np.float32)
        drift_radius = float(self.radius_ if self.follow_drift else 0)
        nearest_points = find_nearest_and_extend(normal_index, drift_points, queries, query_weights, drift_radius)
        nearest_to_means, nearest_to_values = nearest_points.astype(np.float64).swapaxes(0, 1)
        offsets = weights * (means - nearest_to_means)
        squared_distances = (offsets**2).sum(axis=1)
        mean_distances = np.sqrt(squared_distances)

        # A trailing mean stays far out after an event has ended, and while it moves between two normal modes. So cap
        # its distance by the step's distance to any normal point, and by the step's offset in the mean's direction.
        value_distances = np.linalg.norm(is_present * (values - nearest_to_values), axis=1)
        # Discount a step's distance if it is under a quarter of the jump that the step has just made.
        jump_sizes = np.linalg.norm(is_present * (values - means), axis=1)
        value_distances *= np.minimum(1, 4 * value_distances / np.maximum(jump_sizes, 1e-12))
        projections = ((values - nearest_to_means) * offsets).sum(axis=1) / np.maximum(mean_distances, 1e-12)
        scores = np.clip(projections, 0, np.minimum(mean_distances, value_distances)) / self.radius_

        signal_fractions = offsets**2 / np.maximum(squared_distances, 1e-24)[:, None]
        has_expected = is_present.any(axis=1, keepdims=True) & self.feature_mask_
        expected = np.where(has_expected, self.scaling_.inverse_transform(nearest_to_means), np.nan)
        return Explanation(scores, signal_fractions * scores[:, None], expected)

    def _compute_means_and_weights(self, scaled: Floats) -> tuple[Floats, Floats]:
        """Return each signal's trailing mean, and its weight in a distance.

        The mean of a partially filled window is noisier and lags less, so at weight 1 it would raise an alarm when data
        returns. Its weight is its fill ratio × `partial_window_weight_`.
        """
        means, fill_ratios = self._compute_trailing_means(scaled)
        return means, np.where(fill_ratios < 1, fill_ratios * self.partial_window_weight_, 1)

    def _compute_trailing_means(self, scaled: Floats) -> tuple[Floats, Floats]:
        """Return the means, and the fraction of each window that has values, which is 0 if its last step has none."""
        is_present, zero_filled = ~np.isnan(scaled) & self.feature_mask_, np.nan_to_num(scaled)
        sums, counts = zero_filled.copy(), is_present.astype(np.float64)
        for lag in range(1, self.window_size):
            sums[lag:] += zero_filled[:-lag]
            counts[lag:] += is_present[:-lag]
        return sums / np.maximum(counts, 1), is_present * counts / self.window_size

    def _sample_training_points(self, means: Floats, is_present: Mask) -> Float32s:
        """Return at most `max_points` points (signals × points) in time order, with mean imputation."""
        steps = np.flatnonzero(is_present.any(axis=1))
        if self.max_points and len(steps) > self.max_points:
            # Sample at random, because taking every nth step could miss some hours of the day.
            steps = np.sort(np.random.default_rng(0).choice(steps, self.max_points, replace=False))
        signal_means = (means * is_present).sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)
        return np.ascontiguousarray(np.where(is_present[steps], means[steps], signal_means).T, dtype=np.float32)

    def _compute_min_radius(self, scaled: Floats) -> float:
        """Return a radius that connects the levels of quantized signals, each of which would otherwise be a cluster."""
        median_changes = compute_median_changes(scaled)[self.feature_mask_]
        return max(_MIN_RADIUS, float(min(median_changes[median_changes > 0], default=0)) / self.window_size)

    def _widen_radius(self, core_distances: Float32s, edges: Edges, initial_radius: float) -> float:
        """Increase `initial_radius` until the large clusters have the fraction `normal_share` of the points."""
        point_count = len(core_distances)

        def is_wide_enough(radius: float) -> bool:
            _, sizes = _compute_clusters(_RADIUS_MARGIN * radius, core_distances, edges)
            return bool(sizes[sizes >= self.min_cluster_share * point_count].sum() >= self.normal_share * point_count)

        if is_wide_enough(initial_radius):
            return _RADIUS_MARGIN * initial_radius
        larger_radii: list[float] = np.unique(edges.radii[edges.radii > initial_radius]).tolist()
        return _RADIUS_MARGIN * larger_radii[bisect_left(larger_radii, True, key=is_wide_enough)]


def _compute_clusters(radius: float, core_distances: Float32s, edges: Edges) -> tuple[Indices, Indices]:
    """Return each point's cluster, or `_NOISE` unless it is a core point, and the cluster sizes in descending order."""
    components, is_core = edges.label_components(len(core_distances), radius), core_distances <= radius
    sizes = np.bincount(components[is_core], minlength=components.max() + 1)
    size_order = np.argsort(-sizes, kind="stable")
    return np.where(is_core, np.argsort(size_order)[components], _NOISE), sizes[size_order][: np.count_nonzero(sizes)]


def _estimate_monthly_drift(points: Float32s, spatial_order: Indices, step_count: int) -> float:
    """Return the typical distance from a month's points to the nearest point of any earlier month.

    A point's nearest neighbors are the adjacent hours, so core distances underestimate how far the next month will be.
    The median over the months ignores those in which a fault or a new operating mode first appeared.
    """
    months = np.array_split(np.arange(points.shape[1]), max(4, step_count // _STEPS_PER_MONTH))[1:]
    monthly_distances = []
    for month in filter(len, months):
        queries = points.T[month].astype(np.float64)
        earlier_points = points.take(spatial_order[spatial_order < month[0]], axis=1)
        _, distances = _find_nearest(earlier_points, queries, np.ones_like(queries))
        monthly_distances.append(np.quantile(distances, _RADIUS_QUANTILE))
    return float(np.median(monthly_distances)) if monthly_distances else 0.0


def _find_nearest(points: Float32s, queries: Floats, weights: Floats) -> tuple[Indices, Floats]:
    """Return the index of each query's nearest point, and the weighted distance to it in double precision."""
    indices = find_nearest_indices(build_point_index(points), queries.astype(np.float32), weights.astype(np.float32))
    return indices, np.linalg.norm(weights * (queries - points.T[indices]), axis=1)
