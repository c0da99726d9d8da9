"""Recognizes the hours that cannot start an event, so that an hourly run can skip `build_events`."""

import numpy as np

from monitor.core import names
from monitor.core.enums import State
from monitor.core.time import Span
from monitor.pipeline.cache import SeriesCache
from monitor.pipeline.outputs import read_levels, read_states
from monitor.pipeline.plan import Plan


def are_hours_ordinary(plan: Plan, series: SeriesCache, span: Span) -> bool:
    """Return whether `span` has no silence, data problem, stop, new code, broken limit or alarm.

    If no finding or event is open at its start either, `span` then adds none and changes none. A new kind of event
    must have a condition here.
    """
    alarm_levels = {name: min(spec.vote_rule.min_level, 1) for name, spec in plan.get_installed_specs().items()}
    return not (
        State.NO_DATA in read_states(series, span)
        or any((series.read_table(name, *span)[1] > 0).any() for name in (names.PROBLEMS, names.SISTER_PROBLEMS))
        or any(not np.isnan(series.read_table(name, *span)[1]).all() for name in names.OPERATION_SERIES)
        or any(
            (read_levels(series, name, span) > level).any()
            for name, level in (alarm_levels | {names.LIMITS: 1}).items()
        )
    )
