"""Evaluation of detectors against labels, and the preview, search, application and rollback of settings.

`replay` rebuilds a device's events from its stored scores under other settings, and `metrics` matches them to labels.
`preview` and `evaluation` build on both. For a search, `search_spaces` defines the parameters, `search` selects the
trials, `search_state` evaluates them, and `runner` schedules that work. `changes` applies and rolls back settings.
"""
