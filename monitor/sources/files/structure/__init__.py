"""Infers from a sheet's first rows where its table is, and which role each column has."""
