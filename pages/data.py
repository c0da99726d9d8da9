"""The Data page: uploads, sources, imports and data quality."""

from monitor.web.views.data.page import render_data_page

render_data_page()
