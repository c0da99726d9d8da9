"""Runs the job, which the manual and the pages call a pass.

`scheduler` decides when to run it, and `run` holds its steps. The analysis step goes through `dispatcher`, which
submits one `task` for each device and stage to one of the `executors`. There, `task_runner` calls the analysis.
"""
