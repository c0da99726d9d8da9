"""Texts about a search's result, which the Tuning page and `monitor tune` share."""

from collections.abc import Mapping

from monitor.core.formatting import format_count
from monitor.pipeline.registry import get_detector_title
from monitor.settings.models import DeviceSettings
from monitor.tuning.search import MIN_FAULTS_FOR_RECOMMENDATION, ParetoFront, ParetoPoint
from monitor.tuning.search_state import SearchResult


def format_recommendation(front: ParetoFront) -> str:
    """Name the recommended point, or say why there is none."""
    if point := front.recommended_point:
        return (
            f"Point {front.get_point_number(point)} holds up. "
            f"It finds {point.detected_count} of {front.fault_count} faults, and {point.held_out_count} when they are "
            f"held out, with {format_count(point.candidate_count, 'candidate')}. "
            f"Before the search, it was {front.baseline.detected_count} with {front.baseline.candidate_count:,}."
        )
    if not front.points:
        return "Keep the present settings. Nothing that was tried finds a labelled fault without alarming far too long."
    if front.fault_count < MIN_FAULTS_FOR_RECOMMENDATION:
        return (
            f"Keep the present settings for now. With {front.fault_count} labelled faults, "
            f"a better point may well be luck. Advice needs {MIN_FAULTS_FOR_RECOMMENDATION}."
        )
    return "Keep the present settings. No point does clearly better on faults that the search had not seen."


def format_non_voter_warning(result: SearchResult, settings_by_device: Mapping[int, DeviceSettings]) -> str:
    """Return a warning if the searched detector is a voter on none of the devices, and otherwise an empty string."""
    detector = result.space.detector
    device_ids = result.base_values_by_device.keys() & settings_by_device.keys()
    if not detector or any(detector in settings_by_device[device_id].voters for device_id in device_ids):
        return ""
    return (
        f"“{get_detector_title(detector)}” raises no events on these devices, so tuning it leaves the queue as it is. "
        "Once it is tuned, tick it in the tuning page's preview to see what it would add."
    )


def format_point_parameters(result: SearchResult, point: ParetoPoint) -> list[str]:
    options = result.get_trial_options(point.trial)
    return [result.space.format_option(parameter, option) for parameter, option in options.items()]
