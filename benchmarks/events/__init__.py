"""Event quality of the detection pipeline."""
