"""The root command group, which turns expected errors into messages without a traceback."""

import io
import os
import sys
from typing import Any

import click

from monitor.cli.common import database_option
from monitor.core.process import configure_logging
from monitor.errors import Refusal


class _CommandGroup(click.Group):
    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        """List each command's whole first sentence, wrapped. Click would truncate it to one line."""
        rows = [(name, command.get_short_help_str(200)) for name, command in sorted(self.commands.items())]
        with formatter.section("Commands"):
            formatter.write_dl(rows)

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except Refusal as refusal:
            raise click.ClickException(str(refusal)) from None
        except UnicodeEncodeError as error:
            excerpt = ascii(error.object[max(error.start - 20, 0) : error.end + 20])
            raise click.ClickException(f"{excerpt} is not {error.encoding} text. Set the terminal to UTF-8.") from None
        except OSError as error:
            if isinstance(error, BrokenPipeError) or os.environ.get("MONITOR_DEBUG"):
                raise  # Click exits silently on a broken pipe
            raise click.ClickException(f"{error.filename or 'Input or output'}: {error.strerror or error}.") from None


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@database_option
@click.version_option(package_name="plant-monitor")
def main() -> None:
    """Find faults in a plant's sensor data, and review them. Start with `monitor demo`."""
    configure_logging()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr: cp1252, for one, cannot encode every name
