"""Speed and accuracy of the detector library. See docs/benchmarks/detectors.md."""
