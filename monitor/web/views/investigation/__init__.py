"""The chart that Review, Device and a case share, and the dialog that a drag over it opens."""
