"""Builds the Plotly JSON of charts whose panels share one time axis. `assets/chart.js` draws it."""
