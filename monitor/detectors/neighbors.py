"""Exact nearest-neighbor searches and spanning trees for DBSCAN, in memory linear in the number of points.

Points are stored as signals × points, so that the innermost loop reads contiguous memory. Each run of `_LEAF_SIZE`
points is a leaf with a bounding box, and a search skips the leaves whose box is too far. That is effective when the
points are sorted by `compute_spatial_order`.

The kernels allocate no arrays and assign no slices, because either would triple the compilation time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from monitor.detectors.base import Indices
from monitor.detectors.jit import jit_compile

Float32s = NDArray[np.float32]

_LEAF_SIZE = 128
_ROW_COUNT, _ADDED_COUNT = 0, 1  # indices into `PointBuffer.counters`


class PointIndex(NamedTuple):
    """Points, and the bounding box of each leaf."""

    points: Float32s  # signals × points
    box_minima: Float32s  # signals × leaves
    box_maxima: Float32s


class PointBuffer(NamedTuple):
    """A ring buffer of the points that `find_nearest_and_extend` adds. When it is full, it overwrites the oldest."""

    points: Float32s  # signals × capacity
    pending: Float32s  # delay × signals: a ring buffer of points that are not yet searchable; NaN marks an empty slot
    counters: Indices  # the numbers of query rows and of added points; an array, so that a kernel can update it


class Edges(NamedTuple):
    """Pairs of points, each with the smallest radius at which both are core points and neighbors of each other."""

    starts: Indices
    ends: Indices
    radii: Float32s

    def label_components(self, point_count: int, radius: float = np.inf) -> Indices:
        """Return each point's connected component in the graph of the edges up to `radius`."""
        is_active = self.radii <= radius
        endpoints = self.starts[is_active], self.ends[is_active]
        graph = coo_array((np.ones(is_active.sum()), endpoints), shape=(point_count, point_count))
        return connected_components(graph, directed=False)[1].astype(np.int64)


class _Workspace(NamedTuple):
    """Preallocated arrays for the kernels."""

    box_distances: Float32s  # squared, one per leaf
    point_distances: Float32s  # squared, one per point of a leaf or of a `PointBuffer`
    query: Float32s
    unit_weights: Float32s


def compute_spatial_order(points: Float32s) -> Indices:
    """Return a permutation that keeps nearby points together, by recursive splits on the signal of largest variance."""
    if points.shape[1] <= _LEAF_SIZE:
        return np.arange(points.shape[1])
    split_index = _LEAF_SIZE * ((points.shape[1] - 1) // (2 * _LEAF_SIZE) + 1)  # a leaf boundary near the middle
    halves = np.split(np.argsort(points[points.var(axis=1).argmax()], kind="stable"), [split_index])
    return np.concatenate([half[compute_spatial_order(points.take(half, axis=1))] for half in halves])


def build_point_index(points: Float32s) -> PointIndex:
    points = np.ascontiguousarray(points, np.float32)
    leaf_starts = np.arange(0, points.shape[1], _LEAF_SIZE)
    box_minima = np.minimum.reduceat(points, leaf_starts, axis=1)
    box_maxima = np.maximum.reduceat(points, leaf_starts, axis=1)
    return PointIndex(points, box_minima, box_maxima)


def create_point_buffer(signal_count: int, capacity: int, delay: int) -> PointBuffer:
    """Return an empty buffer, whose points become searchable `delay` query rows after they are added."""
    pending = np.full((delay, signal_count), np.nan, np.float32)
    return PointBuffer(np.empty((signal_count, capacity), np.float32), pending, np.zeros(2, np.int64))


def find_nearest_indices(index: PointIndex, queries: Float32s, weights: Float32s) -> Indices:
    """Return the index of the nearest point to each row of `queries`. Differences are multiplied by `weights`."""
    nearest_indices = np.empty(len(queries), np.int64)
    queries, weights = np.ascontiguousarray(queries), np.ascontiguousarray(weights)
    _search_queries(index, queries, weights, _create_workspace(index), nearest_indices)
    return nearest_indices


def find_nearest_and_extend(
    index: PointIndex, buffer: PointBuffer, queries: Float32s, weights: Float32s, radius: float
) -> Float32s:
    """Return the nearest point in `index` or `buffer` to each of the `queries` (rows × queries per row × signals).

    A row's first query is added to `buffer` if its distance is above `radius` / 2 and at most `radius`.
    """
    nearest_points = np.empty(queries.shape, np.float32)
    queries, weights = np.ascontiguousarray(queries), np.ascontiguousarray(weights)
    workspace = _create_workspace(index, buffer.points.shape[1])
    _search_and_extend(index, buffer, queries, weights, radius, workspace, nearest_points)
    return nearest_points


def compute_core_distances(index: PointIndex, min_samples: int) -> Float32s:
    """Return the radius at which each point has `min_samples` neighbors, counting itself."""
    smallest_distances = np.full((index.points.shape[1], min_samples), np.inf, np.float32)
    _search_k_nearest(index, _create_workspace(index), smallest_distances)
    return np.sqrt(smallest_distances[:, -1])


def compute_spanning_edges(index: PointIndex, core_distances: Float32s, min_radius: float) -> Edges:
    """Return a spanning graph whose components are DBSCAN's clusters at every radius of at least `min_radius`.

    This is Borůvka's algorithm: in each round, every component adds its shortest edge to another component, or the
    first such edge that it finds below `min_radius`.
    """
    edges = Edges(np.empty(0, np.int64), np.empty(0, np.int64), core_distances[:0])
    components = np.arange(len(core_distances))
    while components.any():
        starts, ends, radii = _find_shortest_edges(
            index, core_distances * core_distances, components, 0.9999 * float(min_radius) ** 2
        )
        edges = Edges(np.append(edges.starts, starts), np.append(edges.ends, ends), np.append(edges.radii, radii))
        components = edges.label_components(len(core_distances))
    return edges


def _find_shortest_edges(
    index: PointIndex, squared_core_distances: Float32s, components: Indices, squared_min_radius: float
) -> Edges:
    """Run one round of Borůvka's algorithm."""
    sizes, leaf_starts = np.bincount(components), np.arange(0, len(components), _LEAF_SIZE)
    edges = Edges(np.zeros_like(sizes), np.zeros_like(sizes), np.full(len(sizes), np.inf, np.float32))
    is_uniform_leaf = np.minimum.reduceat(components, leaf_starts) == np.maximum.reduceat(components, leaf_starts)
    leaf_components = np.where(is_uniform_leaf, components[leaf_starts], -1)
    skipped_component = int(sizes.argmax())  # the others find their edges to the largest component far faster
    workspace = _create_workspace(index)
    _search_component_edges(
        index,
        squared_core_distances,
        components,
        leaf_components,
        skipped_component,
        squared_min_radius,
        workspace,
        edges,
    )
    has_edge = np.isfinite(edges.radii)
    return Edges(edges.starts[has_edge], edges.ends[has_edge], np.sqrt(edges.radii[has_edge]))


def _create_workspace(index: PointIndex, buffer_capacity: int = 0) -> _Workspace:
    signal_count, leaf_count = index.box_minima.shape
    sizes = leaf_count, max(buffer_capacity, _LEAF_SIZE), signal_count, signal_count
    return _Workspace(*(np.ones(size, np.float32) for size in sizes))


# The kernels. Every distance in them is squared.


@jit_compile
def _search_queries(
    index: PointIndex, queries: Float32s, weights: Float32s, workspace: _Workspace, nearest_indices: Indices
) -> None:
    box_distances, scratch = workspace.box_distances, workspace.point_distances
    for row in range(len(queries)):
        nearest_indices[row] = _search_query(index, queries[row], weights[row], box_distances, scratch)[0]


@jit_compile
def _search_and_extend(
    index: PointIndex,
    buffer: PointBuffer,
    queries: Float32s,
    weights: Float32s,
    radius: float,
    workspace: _Workspace,
    nearest_points: Float32s,
) -> None:
    box_distances, distances = workspace.box_distances, workspace.point_distances
    capacity, counters = buffer.points.shape[1], buffer.counters
    for row in range(len(queries)):
        pending = buffer.pending[counters[_ROW_COUNT] % len(buffer.pending)]
        if not np.isnan(pending[0]):  # this slot was written `delay` rows ago
            for signal in range(len(pending)):
                buffer.points[signal, counters[_ADDED_COUNT] % capacity] = pending[signal]
            pending[0] = np.nan
            counters[_ADDED_COUNT] += 1
        counters[_ROW_COUNT] += 1
        for column in range(queries.shape[1]):
            query, query_weights, points = queries[row, column], weights[row, column], index.points
            point, distance = _search_query(index, query, query_weights, box_distances, distances)
            if counters[_ADDED_COUNT]:
                scratch = distances[: min(counters[_ADDED_COUNT], capacity)]
                # With a literal 0, Numba would compile a second specialization.
                buffer_point = _find_argmin(
                    _compute_point_distances(buffer.points, np.int64(0), query, query_weights, scratch)
                )
                if distances[buffer_point] < distance:
                    points, point, distance = buffer.points, buffer_point, distances[buffer_point]
            for signal in range(len(query)):
                nearest_points[row, column, signal] = points[signal, point]
            # A point within radius / 2 would barely extend the cluster, and would slow down every search.
            if not column and radius / 2 < np.sqrt(distance) <= radius:
                for signal in range(len(query)):
                    nearest_value = nearest_points[row, 0, signal]
                    pending[signal] = nearest_value + query_weights[signal] * (query[signal] - nearest_value)


@jit_compile
def _search_k_nearest(index: PointIndex, workspace: _Workspace, smallest_distances: Float32s) -> None:
    """Write each point's k smallest distances, ascending, to `smallest_distances` (points × k, initially infinite)."""
    points, k = index.points, smallest_distances.shape[1]
    box_distances, scratch, query, unit_weights = workspace
    for point in range(len(smallest_distances)):
        smallest = smallest_distances[point]
        for signal in range(len(query)):
            query[signal] = points[signal, point]
        _compute_box_distances(index, query, unit_weights, box_distances)
        for iteration in range(len(box_distances)):
            leaf = _select_leaf(point // _LEAF_SIZE, iteration, len(box_distances))
            if box_distances[leaf] < smallest[-1]:
                distances = _compute_point_distances(points, leaf * _LEAF_SIZE, query, unit_weights, scratch)
                for _ in range(k):
                    neighbor = _find_argmin(distances)
                    if distances[neighbor] >= smallest[-1]:
                        break
                    distance, distances[neighbor] = distances[neighbor], np.inf
                    for rank in range(k):  # insertion into the sorted list
                        smallest[rank], distance = min(smallest[rank], distance), max(smallest[rank], distance)


@jit_compile
def _search_component_edges(
    index: PointIndex,
    core_distances: Float32s,
    components: Indices,
    leaf_components: Indices,
    skipped_component: int,
    sufficient_distance: float,
    workspace: _Workspace,
    edges: Edges,
) -> None:
    """Write each component's shortest edge to another component to `edges`, or any edge up to `sufficient_distance`.

    An edge's length is the mutual reachability distance: the largest of the distance and the two core distances.
    `leaf_components` has the component of each leaf whose points are all in one, and -1 for the other leaves.
    """
    points = index.points
    box_distances, scratch, query, unit_weights = workspace
    starts, ends, best_distances = edges
    for point, component in enumerate(components):
        stop_distance = max(core_distances[point], sufficient_distance)
        if component == skipped_component or best_distances[component] <= stop_distance:
            continue
        for signal in range(len(query)):
            query[signal] = points[signal, point]
        _compute_box_distances(index, query, unit_weights, box_distances)
        for iteration in range(len(box_distances)):
            leaf = _select_leaf(point // _LEAF_SIZE, iteration, len(box_distances))
            if box_distances[leaf] < best_distances[component] and leaf_components[leaf] != component:
                leaf_start = leaf * _LEAF_SIZE
                distances = _compute_point_distances(points, leaf_start, query, unit_weights, scratch)
                other_core_distances, other_components = core_distances[leaf_start:], components[leaf_start:]
                for offset in range(len(distances)):
                    reachability = max(distances[offset], other_core_distances[offset], core_distances[point])
                    distances[offset] = reachability if other_components[offset] != component else np.float32(np.inf)
                neighbor = _find_argmin(distances)
                if distances[neighbor] < best_distances[component]:
                    starts[component], ends[component] = point, leaf_start + neighbor
                    best_distances[component] = distances[neighbor]
                if best_distances[component] <= stop_distance:
                    break


@jit_compile
def _search_query(
    index: PointIndex, query: Float32s, weights: Float32s, box_distances: Float32s, scratch: Float32s
) -> tuple[int, float]:
    """Return the index of the point nearest to `query`, and its distance."""
    _compute_box_distances(index, query, weights, box_distances)
    first_leaf, best_point, best_distance = _find_argmin(box_distances), 0, np.inf
    for iteration in range(len(box_distances)):
        leaf = _select_leaf(first_leaf, iteration, len(box_distances))
        if box_distances[leaf] < best_distance:
            distances = _compute_point_distances(index.points, leaf * _LEAF_SIZE, query, weights, scratch[:_LEAF_SIZE])
            point = _find_argmin(distances)
            if distances[point] < best_distance:
                best_point, best_distance = leaf * _LEAF_SIZE + point, distances[point]
                if not best_distance:
                    break
    return best_point, best_distance


@jit_compile
def _select_leaf(first_leaf: int, iteration: int, leaf_count: int) -> int:
    """Return the leaf to search at `iteration`: from `first_leaf` up to the last, then from `first_leaf` - 1 down."""
    return first_leaf + iteration if first_leaf + iteration < leaf_count else leaf_count - 1 - iteration


@jit_compile
def _compute_box_distances(index: PointIndex, query: Float32s, weights: Float32s, out: Float32s) -> None:
    for leaf in range(len(out)):
        out[leaf] = 0
    for signal in range(len(query)):
        weight, value = weights[signal], query[signal]
        minima, maxima = index.box_minima[signal], index.box_maxima[signal]
        for leaf in range(len(out)):
            out[leaf] += (weight * max(minima[leaf] - value, value - maxima[leaf], np.float32(0))) ** 2


@jit_compile
def _compute_point_distances(
    points: Float32s, start: int | np.int64, query: Float32s, weights: Float32s, scratch: Float32s
) -> Float32s:
    """Return the distances to at most len(`scratch`) points from `start` on, as a view of `scratch`."""
    out = scratch[: points.shape[1] - start]
    for point in range(len(out)):
        out[point] = 0
    for signal in range(len(query)):
        weight, value, coordinates = weights[signal], query[signal], points[signal, start:]
        for point in range(len(out)):
            out[point] += (weight * (coordinates[point] - value)) ** 2
    return out


@jit_compile
def _find_argmin(distances: Float32s) -> int:
    # Non-negative floats are ordered like their bit patterns, and a minimum of integers vectorizes.
    bits = distances.view(np.int32)
    min_bits = bits[0]
    for index in range(len(bits)):
        min_bits = min(min_bits, bits[index])
    index = 0
    while bits[index] != min_bits:
        index += 1
    return index
