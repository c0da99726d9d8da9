"""Executors, which run analysis tasks: in the calling thread, in local subprocesses, or on a Dask cluster."""
