"""Maps a source's tags to devices and signals, by the tag table or the pattern in its settings."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from monitor.errors import Refusal
from monitor.settings.sources import SourceSettings
from monitor.sources.batch import Batch, normalize_name

SignalKey = tuple[str, str]  # (device, signal)
_WILDCARD_REGEXES = {"{device}": "(.+?)", "{signal}": "(?P<signal>.+?)", "*": ".*"}


def apply_tag_mapping(batches: Iterable[Batch], settings: SourceSettings) -> Iterator[Batch]:
    """Rename each batch with `map_tag`, and drop those of excluded tags. Refuses two tags that map to one signal."""
    target_by_source: dict[SignalKey, SignalKey | None] = {}
    source_by_target: dict[SignalKey, SignalKey] = {}
    for batch in batches:
        source_key = batch.device, batch.signal
        if source_key not in target_by_source:
            target_by_source[source_key] = map_tag(source_key, settings)
        if not (target_key := target_by_source[source_key]):
            continue
        device, signal = target_key
        if (first_source_key := source_by_target.setdefault(target_key, source_key)) != source_key:
            raise Refusal(
                f"{'/'.join(first_source_key)!r} and {'/'.join(source_key)!r} would both become {signal!r} of "
                f"{device!r}. Change the pattern or the table of tags."
            )
        named_after = batch.named_after if device == batch.device else None
        yield (
            batch if target_key == source_key else replace(batch, device=device, signal=signal, named_after=named_after)
        )


def map_tag(source_key: SignalKey, settings: SourceSettings) -> SignalKey | None:
    """Return the device and signal to store `source_key` under, or None if the tag table excludes it.

    A tag is the source's signal name, either alone or as "device/signal". The tag table takes precedence over the
    pattern. A name that neither of them provides stays as it is.
    """
    device, signal = normalize_name(settings.device or source_key[0]), source_key[1]
    qualified_tag = "/".join(source_key)
    for tag in (qualified_tag, signal):
        if tag in settings.tags:
            target = settings.tags[tag]
            return target and (normalize_name(target[0]) or device, normalize_name(target[1]) or signal)
    if settings.pattern:
        regex = _translate_pattern(settings.pattern)
        for tag in (signal, qualified_tag):
            if match := re.fullmatch(regex, tag):
                device_groups = list(match.groups())
                del device_groups[match.re.groupindex["signal"] - 1]
                return normalize_name(" ".join(device_groups)) or device, normalize_name(match["signal"]) or signal
    return device, signal


def _translate_pattern(pattern: str) -> str:
    """Translate a pattern such as "*.{device}.{signal}" to a regular expression."""
    tokens = re.split(r"(\{\w+\}|\*)", pattern)
    return "".join(_WILDCARD_REGEXES.get(token, re.escape(token)) for token in tokens)
