"""Speed and accuracy of MTAD-TCGA. See docs/benchmarks/tcga.md."""
