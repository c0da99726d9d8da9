"""The panel of the detectors' scores: one lane for all of them, or a lane for each."""

from collections.abc import Sequence

import numpy as np

from monitor.core import names
from monitor.core.arrays import Floats
from monitor.core.formatting import format_number
from monitor.core.time import Span
from monitor.pipeline.events.models import Finding
from monitor.pipeline.registry import DETECTOR_SPECS, get_detector_title
from monitor.web.charts.downsampling import to_json_values
from monitor.web.charts.figure import AMBER, BLUE, GREY, LaneBar, Panel, PlotlyJson
from monitor.web.charts.panels import PanelBuilder

_LANE_HEIGHT, _FOLDED_LANE_HEIGHT = 30, 44  # pixels


class ScorePanelBuilder(PanelBuilder):
    """With r = score / threshold, a lane plots r² / (r² + 1). The threshold is then at half height; nothing is cut."""

    def build_score_panels(self, findings: Sequence[Finding], focus: Span | None, is_unfolded: bool) -> list[Panel]:
        """Each subtitle gives the highest score within `focus`, the span of the open event, or else on the chart."""
        candidates = dict.fromkeys([*self.settings.detectors, *(finding.detector for finding in findings)])
        levels = {
            name: np.maximum(self._series.read_column(name, "score") / self._series.read_column(name, "threshold"), 0)
            for name in candidates
            if name in DETECTOR_SPECS or name == names.LIMITS
        }
        if not any(np.isfinite(values).any() for values in levels.values()):
            return []
        if is_unfolded:
            return [self._build_detector_lane(name, values, findings, focus) for name, values in levels.items()]
        voters = [name for name in levels if name in (*self.settings.voters, names.LIMITS)] or list(levels)
        highest = np.fmax.reduce([levels[name] for name in voters])
        tooltip = self._build_tooltip_meta(
            "Highest score", "× threshold", values=self._to_tooltip_values(highest, highest)
        )
        voter_findings = [finding for finding in findings if finding.detector in voters]
        return [self._build_lane("Detectors", _FOLDED_LANE_HEIGHT, highest, tooltip, voter_findings, focus)]

    def _build_detector_lane(
        self, detector: str, levels: Floats, findings: Sequence[Finding], focus: Span | None
    ) -> Panel:
        title = get_detector_title(detector)
        scores, thresholds = (
            self._to_tooltip_values(self._series.read_column(detector, name), levels) for name in ("score", "threshold")
        )
        tooltip = self._build_tooltip_meta(title, "", scores=scores, thresholds=thresholds)
        own_findings = [finding for finding in findings if finding.detector == detector]
        return self._build_lane(title, _LANE_HEIGHT, levels, tooltip, own_findings, focus)

    def _build_lane(
        self,
        title: str,
        height: int,
        levels: Floats,
        tooltip: PlotlyJson,
        findings: Sequence[Finding],
        focus: Span | None,
    ) -> Panel:
        indices = self._select_points(levels)
        line = {
            "mode": "lines",
            "x": to_json_values(self._midpoints, indices),
            "y": to_json_values(0.94 * levels**2 / (levels**2 + 1) - 0.97, indices),
            "line": {"color": BLUE, "width": 1.2},
        }
        start, end = focus or self._span
        margin = self._step_seconds / 2  # selects every step that overlaps the span
        focused_levels = levels[
            (self._midpoints > start.timestamp() - margin) & (self._midpoints < end.timestamp() + margin)
        ]
        scope = "in this event" if focus else "on this chart"
        subtitle = f"no scores {scope}"
        if np.isfinite(focused_levels).any():
            subtitle = f"up to {format_number(np.nanmax(focused_levels), 2)} × threshold {scope}"
        bars = [LaneBar((finding.start, finding.end), 0, AMBER) for finding in findings]
        traces = [self._build_horizontal_line(-0.5, GREY), line | tooltip]
        return Panel(title, height, traces, subtitle=subtitle, lanes=["Threshold"], bars=bars)

    def _to_tooltip_values(self, values: Floats, levels: Floats) -> list[float | None]:
        return to_json_values(values, self._select_points(levels))
