"""The Upload tab of the Data page: previews how files are parsed, lets the user correct that, and loads them."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from monitor.configuration import configure_site
from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.ingest.files import FileImportResult, load_file
from monitor.ingest.sources import build_upload_settings, get_file_sources, remember_file_options
from monitor.ingest.upload_preview import UploadPreview, list_upload_warnings, preview_upload
from monitor.settings.sources import FILE_SOURCE_KIND, SourceSettings
from monitor.sources.batch import normalize_name
from monitor.sources.files import get_default_device
from monitor.web.forms import Form
from monitor.web.session import get_author, get_session_value, get_site, has_role, write_transaction
from monitor.web.site import get_database
from monitor.web.templating import render_macro
from monitor.web.views.data.source_fields import (
    TIMEZONE_NAMES,
    list_other_fields,
    render_source_fields,
    render_source_preview,
)

_UploadResult = tuple[str, FileImportResult | str]  # a file's name, and its result or its error message

FIRST_UPLOAD_PARAMETER = "uploaded"  # in the URL of the model card, which then shows the upload's results

# Keys of the session state.
UPLOAD_RESULTS_KEY = "upload_results"
_UPLOAD_COUNT_KEY = "upload_count"  # part of the uploader's widget key, so that incrementing it clears the uploader
_PREVIEWS_KEY = "upload_previews"  # by `_Upload.preview_id`: an `UploadPreview` or an error message
_DEVICES_KEY = "upload_devices"  # by file id: the device that the user entered for that file alone

_BASIC_FIELDS = ("device", "timezone", "date_order")
_ADVANCED_FIELDS = list_other_fields(FILE_SOURCE_KIND, _BASIC_FIELDS + FILE_SOURCE_KIND.path_fields)


@dataclass(frozen=True)
class _Upload:
    file: UploadedFile
    source: SourceSettings

    @property
    def preview_id(self) -> str:
        settings = self.source.model_dump_json() + get_site().time_formatter.zone
        return f"{self.file.file_id}-{zlib.crc32(settings.encode())}"


def render_upload_tab() -> None:
    render_upload_results()
    with get_database().read() as connection:
        sources = get_file_sources(connection)
    file_column, source_column = st.columns([2, 1])
    files = file_column.file_uploader(
        "CSV, Excel, JSON or Parquet, also zipped: a column for each signal, or one reading a row",
        accept_multiple_files=True,
        key=f"files-{get_session_value(_UPLOAD_COUNT_KEY, 0)}",
    )
    is_admin = has_role(Role.ADMIN)
    hint = "Name one, to remember the settings" if is_admin else "Pick one, to use its settings"
    name = source_column.selectbox("Source", sorted(sources), None, placeholder=hint, accept_new_options=is_admin)
    if name in sources and sources[name].location:
        source_column.caption("It watches a folder, so changes here apply to this upload only.")
    if files:
        # No name and a new name have the same widget keys, so that typing a new name keeps the entered values.
        stored_values, key = (sources[name].model_dump(), f"upload-{name}") if name in sources else ({}, "upload")
        _render_upload_form(files, name or "", stored_values, key)


def open_upload_outcome(results: Sequence[_UploadResult]) -> None:
    """Open the model card after a site's first upload, unless that needs attention. Otherwise rerun the Data page."""
    if not get_site().devices and all(
        isinstance(result, FileImportResult) and not result.warnings for _, result in results
    ):
        st.switch_page("pages/device.py", query_params={"view": "Model", FIRST_UPLOAD_PARAMETER: "1"})
    st.switch_page("pages/data.py")


def render_upload_results() -> None:
    render_macro("upload", "upload_results", results=st.session_state.get(UPLOAD_RESULTS_KEY, []))


def load_files_with_progress(sources_by_path: dict[Path, SourceSettings], source_name: str = "") -> list[_UploadResult]:
    """Load the files under a progress bar. The results are also kept under `UPLOAD_RESULTS_KEY` for the next rerun."""
    progress_bar = st.progress(0.0, "Loading")

    def update_progress(file_index: int, fraction: float) -> None:
        progress_bar.progress(min((file_index + fraction) / len(sources_by_path), 1.0), "Loading")

    load = partial(load_file, get_database(), author=get_author(), source_name=source_name)
    results: list[_UploadResult] = []
    for index, (path, source) in enumerate(sources_by_path.items()):
        try:
            result = load(path, source.model_dump(), partial(update_progress, index), origin=_format_origin(path))
        except Refusal as refusal:
            results.append((path.name, str(refusal)))
        else:
            results.append((path.name, result))
    st.session_state[UPLOAD_RESULTS_KEY] = results
    return results


def _render_upload_form(files: list[UploadedFile], source_name: str, stored_values: dict[str, Any], key: str) -> None:
    form = Form(outcome="The file cannot be read yet.")
    options = render_source_fields(form, FILE_SOURCE_KIND, _BASIC_FIELDS, stored_values, key)
    with st.expander("More ways to correct the reading"):
        options |= render_source_fields(form, FILE_SOURCE_KIND, _ADVANCED_FIELDS, stored_values, key)
    tags_key = f"{key}-tags"
    options["tags"] = get_session_value(tags_key, stored_values.get("tags", {}))
    if has_role(Role.ADMIN) and not get_site().devices:
        _render_timezone_offer(options["timezone"])

    warning_container = st.container()  # above the button, although it depends on the widgets beside that
    devices: dict[str, str] = get_session_value(_DEVICES_KEY, {})
    with st.container(horizontal=True, vertical_alignment="bottom"):
        is_submitted = st.button("Load the files" if len(files) > 1 else "Load the file", type="primary")
        index = _render_file_picker(files, devices) if len(files) > 1 else 0
    try:
        with get_database().read() as connection:
            source = build_upload_settings(connection, source_name, options)
    except Refusal as refusal:
        form.show_errors(refusal)
        return
    uploads = [
        _Upload(file, source.model_copy(update={"device": devices.get(file.file_id) or source.device}))
        for file in files
    ]
    if is_submitted:
        _load_uploads(uploads, source_name, options, tags_key)
    previews = _get_cached_previews(uploads, source_name)
    with warning_container:
        _render_upload_warnings(files, previews, index)
    if isinstance(preview := previews[index], str):
        form.show_errors(Refusal(preview))
        if options["tags"]:
            st.button("Clear the table of tags", on_click=st.session_state.update, args=[{tags_key: {}}])
        return
    preview_key = f"preview-{uploads[index].preview_id}"
    edited_tags = render_source_preview(preview.contents, source.tags, preview_key, qualify_tags=True)
    if edited_tags is not None and edited_tags != options["tags"]:
        st.session_state[tags_key] = edited_tags
        st.rerun()


def _render_timezone_offer(file_timezone: str | None) -> None:
    """A new site has its server's zone, which is often UTC. Offer that of the files, or else of the browser."""
    site_timezone = get_site().time_formatter.zone
    suggested = next(
        zone for zone in (file_timezone, st.context.timezone, site_timezone, "UTC") if zone in TIMEZONE_NAMES
    )
    with st.container(border=True, horizontal=True, vertical_alignment="center"):
        render_macro("upload", "timezone_offer", timezone=site_timezone)
        index = TIMEZONE_NAMES.index(suggested)
        timezone = st.selectbox("Zone of the site", TIMEZONE_NAMES, index, label_visibility="collapsed", width=240)
        st.button("Set the site's zone", on_click=_on_set_timezone, args=[timezone], disabled=timezone == site_timezone)


def _on_set_timezone(timezone: str) -> None:
    with write_transaction("The site's time zone is set.") as connection:
        configure_site(connection, {"timezone": timezone}, get_author())


def _render_file_picker(files: list[UploadedFile], devices: dict[str, str]) -> int:
    """Return the index of the file to preview, and store the device that the user enters for it in `devices`."""
    index = st.selectbox("Preview of", range(len(files)), format_func=lambda index: files[index].name)
    file_id = files[index].file_id
    device = st.text_input("Device of this file", devices.get(file_id, ""), 200, f"upload-device-{file_id}")
    devices[file_id] = device.strip()
    return index


def _render_upload_warnings(files: list[UploadedFile], previews: list[UploadPreview | str], shown_index: int) -> None:
    lines = list_upload_warnings([preview for preview in previews if not isinstance(preview, str)])
    lines += [
        f"{files[index].name} cannot be read like this. Its preview says why."
        for index, preview in enumerate(previews)
        if isinstance(preview, str) and index != shown_index
    ]
    render_macro("upload", "upload_warnings", lines=lines)


def _load_uploads(uploads: list[_Upload], source_name: str, options: dict[str, Any], tags_key: str) -> None:
    """Load the files, remember an admin's `options` as the source `source_name`, and rerun the Data page."""
    with _write_temporary_files([upload.file for upload in uploads]) as paths:
        sources_by_path = {path: upload.source for path, upload in zip(paths, uploads, strict=True)}
        results = load_files_with_progress(sources_by_path, source_name)
    is_loaded = [isinstance(result, FileImportResult) for _, result in results]
    if source_name and any(is_loaded) and has_role(Role.ADMIN):
        devices = {
            normalize_name(source.device or get_default_device(path)) for path, source in sources_by_path.items()
        }
        # The tags of a single device are remembered without it, so that they also fit files with other names.
        prefix = f"{devices.pop()}/" if len(devices) == 1 else ""
        tags = {tag.removeprefix(prefix): target for tag, target in options["tags"].items()}
        with write_transaction() as connection:
            remember_file_options(connection, source_name, options | {"tags": tags}, get_author())
    st.session_state.pop(_PREVIEWS_KEY, None)  # they compared the files with what was stored before
    if all(is_loaded):  # otherwise the uploader keeps the files, for another attempt with other options
        st.session_state[_UPLOAD_COUNT_KEY] += 1
        del st.session_state[tags_key], st.session_state[_DEVICES_KEY]
    open_upload_outcome(results)


def _get_cached_previews(uploads: list[_Upload], source_name: str) -> list[UploadPreview | str]:
    """Return each file's preview or error message. Only files whose settings have changed are parsed again."""
    cache: dict[str, UploadPreview | str] = get_session_value(_PREVIEWS_KEY, {})
    for preview_id in cache.keys() - {upload.preview_id for upload in uploads}:
        del cache[preview_id]
    for upload in uploads:
        if upload.preview_id not in cache:
            with _write_temporary_files([upload.file]) as [path], st.spinner("Reading the file"):
                try:
                    preview = preview_upload(get_database(), path, upload.source, _format_origin(path), source_name)
                    cache[upload.preview_id] = preview
                except Refusal as refusal:
                    cache[upload.preview_id] = str(refusal)
    return [cache[upload.preview_id] for upload in uploads]


def _format_origin(path: Path) -> str:
    return f"upload of {path.name}"


@contextmanager
def _write_temporary_files(files: Sequence[UploadedFile]) -> Iterator[list[Path]]:
    """Yield a path for each file. It keeps the file's name, from which the default device comes."""
    with TemporaryDirectory() as directory:
        paths = []
        for index, file in enumerate(files):
            # The client chooses the name, so directories and dots are stripped to keep the path inside `directory`.
            # A file whose name is only a date is named after its directory.
            name = PureWindowsPath(file.name).name.strip(". ") or "readings.csv"
            path = Path(directory, str(index), "upload", name)
            path.parent.mkdir(parents=True)
            path.write_bytes(file.getbuffer())
            paths.append(path)
        yield paths
