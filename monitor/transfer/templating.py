"""The Jinja environment of the pages and the printable report. Autoescaping prevents HTML injection by users' text."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from monitor.core.formatting import (
    format_age,
    format_count,
    format_duration,
    format_number,
    format_percent,
    format_title,
    get_verdict_css_class,
)
from monitor.core.time import get_current_time
from monitor.pipeline.registry import get_detector_title

COMMON_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def create_template_environment(*extra_directories: Path) -> Environment:
    """Templates are looked up in `extra_directories`, then in `COMMON_TEMPLATE_DIRECTORY`."""
    environment = Environment(
        loader=FileSystemLoader([*extra_directories, COMMON_TEMPLATE_DIRECTORY]),
        autoescape=True,
        undefined=StrictUndefined,
        auto_reload=False,
    )
    environment.filters.update(
        display_name=format_title,
        verdict_css_class=get_verdict_css_class,
        format_count=format_count,
        percent=format_percent,
        time_ago=lambda timestamp: format_age(get_current_time() - timestamp),
        duration=format_duration,
        number=format_number,
        detector_title=get_detector_title,
    )
    return environment
