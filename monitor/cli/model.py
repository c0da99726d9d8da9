"""The command `describe`, and the command groups `modes` and `formulas`, which tell the models more about a device."""

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from monitor.cli.common import (
    database_option,
    open_author_transaction,
    print_message,
    print_table,
)
from monitor.cli.device_options import confirm_change, device_argument, read_device, yes_option
from monitor.core.formatting import format_percent

if TYPE_CHECKING:
    from monitor.model_card.card import ModelCard
    from monitor.settings.models import DeviceSettings
    from monitor.tuning.expression_preview import ExpressionPreview


@click.command()
@device_argument
@click.option("--json", "as_json", is_flag=True, help="As JSON.")
@database_option
def describe(device_name: str, as_json: bool) -> None:
    """Show a device's model card: what was learned about its signals and modes, and what to correct."""
    from monitor.model_card.card import build_model_card

    with read_device(device_name) as (connection, device):
        card = build_model_card(connection, device)
    if as_json:
        warnings = [{"text": warning.text, "fix": warning.fix.command} for warning in card.warnings]
        values = asdict(replace(card, warnings=[])) | {"warnings": warnings}
        click.echo(json.dumps(values, indent=2, default=lambda time: time.isoformat()))
    else:
        _print_card(card)


def _print_card(card: ModelCard) -> None:
    click.echo("\n".join([card.device, *card.summary]))
    for warning in card.warnings:
        click.echo(f"\nWarning: {warning.text}\n  {warning.fix.title}: {warning.fix.command}")
    if card.is_outdated:
        print_message("`monitor run` analyses it now.")
    if not card.signals:
        return
    click.echo()
    mode_rows = [(mode.name, format_percent(mode.share), mode.treatment, mode.condition) for mode in card.modes]
    print_table([("mode", "time", "treatment", "when"), *mode_rows])
    click.echo()
    signal_rows = [
        (row.label, row.kind_text, row.range_text, row.error_text, f"{row.hours_learned:,}", row.predictor_text)
        for row in card.signals
    ]
    print_table([("signal", "kind", "normal range", "typical error", "hours", "main predictors"), *signal_rows])


@click.group()
@database_option
def modes() -> None:
    """State the operating modes of a device, to ignore them or model them apart."""


@modes.command("set")
@device_argument
@click.argument("name")
@click.argument("condition")
@click.option("--separate", is_flag=True, help="Give the mode models of its own. Default: do not score it.")
@yes_option
@database_option
def set_mode(device_name: str, name: str, condition: str, separate: bool, yes: bool) -> None:
    """Preview a mode on the history, and save it.

    CONDITION is such as 'Power limit < 2450 or Mode == "MANUAL"'.
    """
    from monitor.tuning.expression_preview import parse_mode, preview_mode

    with read_device(device_name) as (connection, device):
        mode = parse_mode(connection, device, name, condition, "separate" if separate else "ignore")
        preview = preview_mode(connection, device, mode)
    _confirm_and_save(device_name, preview, yes)


@modes.command("remove")
@device_argument
@click.argument("name")
@database_option
def remove_mode(device_name: str, name: str) -> None:
    """Remove a mode. `monitor describe` lists them."""
    from monitor.tuning.expression_preview import build_mode_removal

    _save_changes(device_name, lambda settings: build_mode_removal(settings, name))


@click.group()
@database_option
def formulas() -> None:
    """Add calculated signals to a device."""


@formulas.command("set", context_settings={"ignore_unknown_options": True})  # a formula may begin with a minus
@device_argument
@click.argument("name")
@click.argument("formula")
@click.option("--unit", default="", help="The unit of the result.")
@yes_option
@database_option
def set_formula(device_name: str, name: str, formula: str, unit: str, yes: bool) -> None:
    """Preview a calculated signal on the history, and save it.

    FORMULA is such as 'bearing - ambient'.
    """
    from monitor.tuning.expression_preview import preview_formula

    with read_device(device_name) as (connection, device):
        preview = preview_formula(connection, device, name, formula, unit)
    _confirm_and_save(device_name, preview, yes)


@formulas.command("remove")
@device_argument
@click.argument("name")
@database_option
def remove_formula(device_name: str, name: str) -> None:
    """Remove a calculated signal. `monitor describe` lists them."""
    from monitor.tuning.expression_preview import build_formula_removal

    _save_changes(device_name, lambda settings: build_formula_removal(settings, name))


def _confirm_and_save(device_name: str, preview: ExpressionPreview, yes: bool) -> None:
    confirm_change([*preview.lines, *(f"Warning: {text}" for text in preview.warnings)], "Save it?", yes)
    _save_changes(device_name, preview.build_changes)


def _save_changes(device_name: str, build_changes: Callable[[DeviceSettings], dict[str, Any]]) -> None:
    from monitor.storage.devices import get_device_by_name
    from monitor.tuning.expression_preview import save_definition

    with open_author_transaction() as (connection, author):
        save_definition(connection, get_device_by_name(connection, device_name).id, build_changes, author)
    print_message("Saved. The next run analyses the whole history again; `monitor run` starts one now.")


COMMANDS = (describe, modes, formulas)
