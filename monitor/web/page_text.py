"""Rewrites a message that the commands also print, so that it names a page's labels, not options and settings."""

import re
from collections.abc import Iterable

from pydantic import BaseModel

from monitor.settings.alerts import AlertSettings, AlertTarget
from monitor.settings.models import DeviceSettings, Rule, SignalSettings, SiteSettings
from monitor.settings.sources import SOURCE_KINDS

CHOICE_TITLES = {"dmy": "Day first", "mdy": "Month first", "ymd": "Year first", "point": "Point", "comma": "Comma"}

_MODELS: tuple[type[BaseModel], ...] = (
    *(Rule, SignalSettings, SiteSettings, DeviceSettings, AlertSettings, AlertTarget),
    *(kind.settings_model for kind in SOURCE_KINDS.values()),
)


def get_setting_title(name: str, model: type[BaseModel] = DeviceSettings) -> str:
    """Return the label that the pages show for the field `name` of `model`."""
    return model.model_fields[name].title or name.replace("_", " ").capitalize()


_TITLES = {name: get_setting_title(name, model) for model in _MODELS for name in model.model_fields}
# Quoted text is a user's, and a `monitor` command is for an admin to type. Both match so that they stay unchanged.
_REFERENCE_PATTERN = re.compile(
    r"(?<!\w)'[^']*'|`monitor [^`]*`"
    rf"|(?:(?P<verb>[Pp]ass) (?:its )?)?(?<![\w-])--(?P<option>[a-z-]+)(?: (?P<choice>{'|'.join(CHOICE_TITLES)})\b)?"
    rf"|(?<![\w./])(?P<path>(?:{'|'.join(_TITLES)})(?:\.[^.:]+)*\.(?:{'|'.join(_TITLES)}))(?=: )"
    r"|`(?P<setting>\w+)`|(?<![\w./=-])(?P<identifier>[a-z]+(?:_[a-z]+)+)(?!\w|[./]\w)"
)
# A command as an alternative, or as the way to look something up. The page itself has the control or the list.
_COMMAND_HINT_PATTERN = re.compile(
    r",? or (?:with|by|run) `monitor [^`]*`|\s*`monitor [^`]*` (?:lists|shows|has)[^.]*\."
)


def format_setting_path(names: Iterable[str]) -> str:
    """Join the labels of the settings `names`. A name that is no setting, such as a signal's, stays."""
    return ", ".join(_TITLES.get(name, name) for name in names)


def list_named_settings(message: str) -> list[str]:
    """Return the settings that `message` names, as options or as themselves, in its order."""
    return [name for name in map(_get_setting_name, _REFERENCE_PATTERN.finditer(message)) if name in _TITLES]


def rewrite_for_page(message: str) -> str:
    def format_reference(match: re.Match[str]) -> str:
        if match["path"]:
            return format_setting_path(match["path"].split("."))
        if not (title := _TITLES.get(_get_setting_name(match))):
            return match[0]
        verb = {"Pass": "Set ", "pass": "set "}.get(match["verb"], "")
        return f"{verb}“{title}”" + (f" to {CHOICE_TITLES[match['choice']]}" if match["choice"] else "")

    return _REFERENCE_PATTERN.sub(format_reference, _COMMAND_HINT_PATTERN.sub("", message))


def _get_setting_name(match: re.Match[str]) -> str:
    return (match["option"] or match["setting"] or match["identifier"] or "").replace("-", "_")
