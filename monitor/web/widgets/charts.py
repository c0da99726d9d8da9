"""The elements that draw the figures of `monitor.web.charts`."""

import json
import zlib
from collections.abc import Callable

import streamlit as st

from monitor.core.time import Span
from monitor.web.charts.figure import PlotlyJson
from monitor.web.charts.spans import round_dragged_span
from monitor.web.charts.views import Chart
from monitor.web.routes import PLOTLY_PATH
from monitor.web.templating import read_asset

_CHART_SCRIPT = read_asset("chart.js")
_SCATTER_SCRIPT = read_asset("scatter.js")
_SCATTER_HTML = '<div class="pm scatter" role="img" aria-label="One signal against another"><div></div></div>'
_CHART_HTML = """<div class="pm chart" role="img" aria-label="Signals and scores over time"><div class="plot"></div>
<div class="selection" hidden></div><div class="crosshair" hidden></div><div class="tooltip" hidden></div>
<a hidden></a></div>"""


def render_chart(chart: Chart, key: str, chart_id: str, on_drag: Callable[[Span], None]) -> None:
    """Draw `chart` with chart.js, and call `on_drag` with each span that the user drags over.

    When drawing has finished, the element's `data-drawn` attribute is `chart_id`. Browser tests wait for that.
    """

    def handle_drag() -> None:
        if (endpoints := st.session_state[key].dragged) and (span := round_dragged_span(endpoints, chart.span)):
            on_drag(span)

    checksum = zlib.crc32(json.dumps([chart_id, chart.figure]).encode())  # chart.js redraws only when it changes
    component = st.components.v2.component("chart", html=_CHART_HTML, js=_CHART_SCRIPT, isolate_styles=False)
    component(
        key=key,
        data=chart.figure | {"chartId": chart_id, "checksum": checksum, "plotlyPath": PLOTLY_PATH},
        on_dragged_change=handle_drag,
    )


def render_scatter_chart(figure: PlotlyJson) -> None:
    component = st.components.v2.component("scatter", html=_SCATTER_HTML, js=_SCATTER_SCRIPT, isolate_styles=False)
    component(key="scatter", data=figure | {"plotlyPath": PLOTLY_PATH})
