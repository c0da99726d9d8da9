"""The Results tab: how each detector does on the labelled faults."""

import io
from collections.abc import Sequence

from streamlit.delta_generator import DeltaGenerator

from monitor.transfer.exports import export_table
from monitor.transfer.formats import write_parquet
from monitor.tuning.evaluation import evaluate_detectors, get_row_title
from monitor.web.session import get_site
from monitor.web.site import get_database
from monitor.web.templating import render_macro


def render_results_tab(device_ids: Sequence[int], toolbar: DeltaGenerator) -> None:
    """Draw the detectors' metrics on `device_ids`, or on all devices if that is empty. The button goes in `toolbar`."""

    def build_labelled_parquet() -> bytes:
        buffer = io.BytesIO()
        with get_database().read() as connection:
            write_parquet(export_table(connection, "labelled", devices), buffer, site.time_formatter.zone)
        return buffer.getvalue()

    site = get_site()
    devices = [site.devices[device_id] for device_id in device_ids or site.devices]
    toolbar.download_button(
        "Labelled data set",
        build_labelled_parquet,
        "labelled.parquet",
        help="Hourly values with the verdict on each hour, as Parquet, for training a model elsewhere.",
        on_click="ignore",
        icon=":material/download:",
    )
    with get_database().read() as connection:
        evaluation = evaluate_detectors(connection, devices)
    titles = {name: get_row_title(name) for name in evaluation.rows}
    render_macro("tuning", "evaluation_results", evaluation=evaluation, titles=titles)
