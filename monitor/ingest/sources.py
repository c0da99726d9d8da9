"""Validates, saves and deletes the settings of sources. The CLI and the Data page both call these functions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monitor.core.enums import Role
from monitor.errors import NotFoundError, Refusal
from monitor.ingest.files import build_file_options
from monitor.settings.models import validate_settings
from monitor.settings.sources import FILE_SOURCE_KIND, SOURCE_KINDS, SourceKind, SourceSettings
from monitor.sources.files import validate_file_options
from monitor.storage.database import Connection, require_role
from monitor.storage.imports import clear_delivery_tracking
from monitor.storage.runs import request_run
from monitor.storage.settings import get_site_settings, lock_site, save_site_settings
from monitor.storage.source_states import delete_source_state, update_source_state
from monitor.storage.spool import delete_spooled_blocks
from monitor.storage.watched_files import delete_watched_files

MAX_SOURCE_NAME_LENGTH = 200


def get_source_by_name(connection: Connection, name: str) -> SourceSettings:
    if source := get_site_settings(connection).sources.get(name):
        return source
    raise NotFoundError(f"There is no source {name!r}. `monitor sources` lists them.")


def get_file_sources(connection: Connection) -> dict[str, SourceSettings]:
    """Return by name the sources whose settings can be applied to a file."""
    sources = get_site_settings(connection).sources
    return {name: source for name, source in sources.items() if source.kind == FILE_SOURCE_KIND.name}


def find_directory_source(connection: Connection, directory: Path) -> str | None:
    """Return the name of the source that watches `directory`, which must be a resolved path."""
    sources = get_file_sources(connection)
    return next((name for name, source in sources.items() if source.location == str(directory)), None)


def build_source_settings(
    connection: Connection, name: str | None, kind: str, changes: Mapping[str, Any]
) -> SourceSettings:
    """Return the validated settings of the source `name`, which may be new, with `changes` applied. Saves nothing.

    A value of None in `changes` restores the default.
    """
    require_role(connection, Role.ADMIN)
    return _apply_changes(connection, name, SOURCE_KINDS[kind], changes)


def build_upload_settings(connection: Connection, name: str | None, options: Mapping[str, Any]) -> SourceSettings:
    """Like `build_source_settings` for a file that is uploaded or posted. An expert may call it.

    Path settings are refused, because validating one would reveal whether that path exists on the server.
    """
    require_role(connection, Role.EXPERT)
    for kind in SOURCE_KINDS.values():
        for field_name in kind.path_fields:
            if options.get(field_name):
                raise Refusal(f"{field_name} is not an option for reading a file. Remove it.")
    return _apply_changes(connection, name, FILE_SOURCE_KIND, options)


def save_source(
    connection: Connection, name: str, kind: str, changes: Mapping[str, Any], author: str
) -> SourceSettings:
    """Add or change a source. After a change it is read again from the beginning, which replaces its imports."""
    require_role(connection, Role.ADMIN)
    if not name.isprintable() or name != name.strip() or not 0 < len(name) <= MAX_SOURCE_NAME_LENGTH:
        raise Refusal(
            f"A source needs a name of 1 to {MAX_SOURCE_NAME_LENGTH} characters, with no space at either end.",
            field="name",
        )
    lock_site(connection)
    source = build_source_settings(connection, name, kind, changes)
    sources = get_site_settings(connection).sources
    if source != sources.get(name):
        save_site_settings(connection, {"sources": sources | {name: source}}, author)
        delete_source_state(connection, name)
    return source


def remember_file_options(connection: Connection, name: str, options: Mapping[str, Any], author: str) -> None:
    """Save the options with which a user loaded a file as the source `name`, unless that source watches a directory.

    Changing such a source would replace all its imports.
    """
    source = get_site_settings(connection).sources.get(name)
    if not (source and source.location):
        save_source(connection, name, FILE_SOURCE_KIND.name, options, author)


def delete_source(connection: Connection, name: str, author: str) -> None:
    """Delete the source's settings and state. Its readings remain, and its devices no longer become overdue."""
    require_role(connection, Role.ADMIN)
    lock_site(connection)
    get_source_by_name(connection, name)  # refuses an unknown name
    sources = dict(get_site_settings(connection).sources)
    del sources[name]
    save_site_settings(connection, {"sources": sources}, author)
    delete_source_state(connection, name)
    delete_spooled_blocks(connection, name)
    delete_watched_files(connection, name)
    clear_delivery_tracking(connection, name)


def request_pull(connection: Connection, name: str, author: str) -> None:
    """Make the source due, even during a backoff, and request a run of the job."""
    require_role(connection, Role.ADMIN)
    update_source_state(connection, name, due_at=None)
    request_run(connection, author)


def _apply_changes(
    connection: Connection, name: str | None, kind: SourceKind, changes: Mapping[str, Any]
) -> SourceSettings:
    existing = get_site_settings(connection).sources.get(name or "")
    if existing and existing.kind != kind.name:
        raise Refusal(f"{name!r} is a source of the kind {existing.kind}. Choose another name.", field="name")
    # Paths are stored absolute, because the worker may have another working directory.
    paths = {key: str(Path(changes[key]).expanduser().resolve()) for key in kind.directory_fields if changes.get(key)}
    # A link to a certificate is not resolved, since a renewal points it to another file.
    paths |= {key: str(Path(changes[key]).expanduser()) for key in kind.file_fields if changes.get(key)}
    values = (existing.model_dump() if existing else {}) | dict(changes) | paths | {"kind": kind.name}
    source = validate_settings(kind.settings_model, {key: value for key, value in values.items() if value is not None})
    validate_file_options(build_file_options(source, "UTC"))
    for key, path in paths.items():
        if key in kind.directory_fields and not Path(path).is_dir():
            raise Refusal(f"There is no folder {path}. Check the path.", field=key)
        if not Path(path).is_absolute():
            raise Refusal(f"{key} must be the file's full path on the server, and {path} is relative.", field=key)
        if key in kind.file_fields and not Path(path).is_file():
            raise Refusal(f"There is no file {path}. Check the path.", field=key)
    return source
