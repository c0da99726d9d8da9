"""The controls for a verdict, on an event or on a span."""
