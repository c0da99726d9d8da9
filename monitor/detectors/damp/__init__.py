"""DAMP: finds the discords of the left matrix profile without computing most of that profile."""
