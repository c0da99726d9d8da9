"""Groups of widgets that pages put together."""
