"""Neural detectors: their base class with its batching, training and calibration, and MTAD-TCGA."""
