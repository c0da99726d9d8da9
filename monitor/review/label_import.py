"""Matches imported labels to stored ones, so that an unchanged row is skipped and an edited row is a new version."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from monitor.core.models import Label, NewLabel
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.pipeline.tables import LIST_SEPARATOR
from monitor.storage.aliases import get_signal_aliases
from monitor.storage.database import Connection
from monitor.storage.devices import lock_device
from monitor.storage.label_queries import list_device_label_versions
from monitor.storage.labels import LABEL_TEXT_FIELDS, create_labels, validate_label
from monitor.storage.settings import lock_site
from monitor.storage.signals import get_all_signal_units

# An edited row keeps its author, and either its span or its creation time.
_IDENTITY_KEYS: tuple[Callable[[NewLabel], Hashable], ...] = (
    lambda label: (label.author, label.start, label.end, label.created_at),
    lambda label: (label.author, label.start, label.end),
    lambda label: (label.author, label.created_at),
)


class ImportedLabel(NamedTuple):
    location: str  # the file and line, for error messages
    label: NewLabel


@dataclass(frozen=True)
class LabelImportResult:
    new_count: int
    changed_count: int
    existing_count: int


@contextmanager
def prefix_import_error(location: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        raise Refusal(f"{location}: {refusal} No label was stored.") from None


def store_imported_labels(connection: Connection, rows: Sequence[ImportedLabel], person: str) -> LabelImportResult:
    """Store the new and the edited `rows`. `person` is recorded as the editor of another author's label."""
    lock_site(connection)
    rows_by_device: dict[int, list[ImportedLabel]] = defaultdict(list)
    for row in rows:
        rows_by_device[row.label.device_id].append(row)
    labels_by_device = {}
    for device_id, device_rows in rows_by_device.items():
        device = lock_device(connection, device_id)
        signals = get_all_signal_units(connection, device_id)
        aliases = get_signal_aliases(connection, device.name)
        current_names = {name: name for name in signals} | aliases
        parsed_rows = [
            ImportedLabel(location, replace(label, signals=_rejoin_signal_names(label.signals, current_names)))
            for location, label in device_rows
        ]
        changes = _match_rows(parsed_rows, list_device_label_versions(connection, device_id), person)
        for location, label in changes:
            with prefix_import_error(location):
                validate_label(connection, device, label)
        labels_by_device[device_id] = sorted((row.label for row in changes), key=lambda label: label.created_at)
    for device_id, labels in labels_by_device.items():
        if labels:
            create_labels(connection, device_id, labels)
    is_changed = [label.replaces_id is not None for labels in labels_by_device.values() for label in labels]
    return LabelImportResult(is_changed.count(False), is_changed.count(True), len(rows) - len(is_changed))


def _rejoin_signal_names(parts: list[str], current_names: Mapping[str, str]) -> list[str]:
    """Undo the split of a signal name that contains `LIST_SEPARATOR`, and replace former names."""
    for length in range(len(parts), 0, -1):
        if (name := LIST_SEPARATOR.join(parts[:length])) in current_names or length == 1:
            return [current_names.get(name, name), *_rejoin_signal_names(parts[length:], current_names)]
    return []


def _match_rows(rows: Sequence[ImportedLabel], versions: Sequence[Label], person: str) -> list[ImportedLabel]:
    """Return the rows to store, an edited one as the next version of its label. `versions` is sorted oldest first."""
    latest_by_id: dict[int, Label] = {}  # the latest version of each version's label
    for version in reversed(versions):
        latest = latest_by_id.setdefault(version.id, version)
        if version.replaces_id:
            latest_by_id[version.replaces_id] = latest

    # Superseded versions count as stored. Otherwise an old file would restore labels that were changed or withdrawn.
    rows_by_content = {_get_content_key(row.label): row for row in sorted(rows, key=lambda row: row.label.created_at)}
    unchanged_versions = [version for version in versions if _get_content_key(version) in rows_by_content]
    matched_ids = {latest_by_id[version.id].id for version in unchanged_versions}
    for version in unchanged_versions:
        rows_by_content.pop(_get_content_key(version), None)

    edited_rows = []
    for get_identity in _IDENTITY_KEYS:
        candidates: dict[Hashable, dict[int, Label]] = defaultdict(dict)
        for version in versions:
            if (latest := latest_by_id[version.id]).verdict and latest.id not in matched_ids:
                candidates[get_identity(version)][latest.id] = latest
        for content, (location, label) in list(rows_by_content.items()):
            if len(candidates[get_identity(label)]) == 1:  # several candidates would make the match a guess
                _, stored = candidates[get_identity(label)].popitem()
                if stored.id not in matched_ids:
                    matched_ids.add(stored.id)
                    edited_rows.append(ImportedLabel(location, _build_next_version(stored, label, person)))
                    del rows_by_content[content]
    return [*rows_by_content.values(), *edited_rows]


def _build_next_version(stored: Label, edited: NewLabel, person: str) -> NewLabel:
    """A label that no longer overlaps its former span is detached from its event."""
    is_attached = edited.start < stored.end and stored.start < edited.end
    return replace(
        edited,
        created_at=get_current_time(),
        event_id=stored.event_id if is_attached else None,
        replaces_id=stored.id,
        changed_by="" if person == stored.author else person,
    )


def _get_content_key(label: NewLabel) -> tuple[object, ...]:
    """Labels with equal keys are duplicates. Whitespace is normalized, because editors and spreadsheets change it."""
    signals = " ".join(label.signals).replace(LIST_SEPARATOR, " ")
    texts = [*(getattr(label, name) for name in ("author", *LABEL_TEXT_FIELDS)), signals]
    return label.start, label.end, label.verdict, *(" ".join(text.split()) for text in texts)
