"""The `monitor` command: the root group with every module's `COMMANDS`.

`monitor --help` imports all of these modules. Each command therefore imports its dependencies when it runs, so that
`--help` does not load SQLAlchemy and `status` does not load pandas.
"""

from monitor.cli import (
    accounts,
    alerts,
    backup,
    context,
    data,
    device_types,
    devices,
    model,
    reports,
    run,
    serve,
    settings,
    sources,
    tuning,
)
from monitor.cli.group import main

for _module in (
    data,
    context,
    devices,
    device_types,
    model,
    sources,
    run,
    serve,
    settings,
    tuning,
    reports,
    accounts,
    alerts,
    backup,
):
    for _command in _module.COMMANDS:
        main.add_command(_command)

__all__ = ["main"]
