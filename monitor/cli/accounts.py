"""The commands `users`, `tokens` and `audit`."""

import sys
from datetime import datetime
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

import click

from monitor.cli.common import (
    database_option,
    format_optional_time,
    open_author_transaction,
    open_database,
    out_option,
    print_message,
    write_frames,
)
from monitor.core.enums import Role
from monitor.errors import Refusal

_ROLE_CHOICE = click.Choice(Role, case_sensitive=False)
_name_argument = click.argument("name")


def _read_new_password() -> str:
    """Prompt for a password or read it from standard input. An argument would show in `ps` and the shell history."""
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    try:
        return sys.stdin.buffer.readline().decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise Refusal("The password on standard input is not UTF-8 text. Send it as that, or type it.") from None


def _print_credential(name: str, role: Role, details: str) -> None:
    click.echo(f"{name:<24} {role.label:<9} {details}")


@click.group(invoke_without_command=True)
@database_option
@click.pass_context
def users(context: click.Context) -> None:
    """List and manage people's accounts. With the first one, the dashboard asks everyone to sign in."""
    if not context.invoked_subcommand:
        context.invoke(list_users)


@users.command("list")
@database_option
def list_users() -> None:
    """List the accounts."""
    from monitor.auth.accounts import list_accounts
    from monitor.storage.settings import get_site_settings

    with open_database().read() as connection:
        zone = get_site_settings(connection).timezone
        accounts = list_accounts(connection)
    for account in accounts:
        signed_in_at = format_optional_time(account.signed_in_at, zone)
        _print_credential(
            account.name, account.role, "disabled" if account.disabled else f"last signed in: {signed_in_at}"
        )
    if not accounts:
        print_message("There are no accounts yet. Make the first with `monitor users add NAME`.")


@users.command("add")
@_name_argument
@click.option("--role", type=_ROLE_CHOICE, help="Default: admin for the first account, then viewer.")
@database_option
def add_user(name: str, role: Role | None) -> None:
    """Make an account. The password is asked for, or read from standard input."""
    from monitor.auth.accounts import create_account, has_any_account, validate_new_account

    with open_database().read() as connection:
        if role is None:
            role = Role.VIEWER if has_any_account(connection) else Role.ADMIN
        validate_new_account(connection, name, role)
    password = _read_new_password()
    with open_author_transaction() as (connection, author):
        create_account(connection, name, password, role, author)
    click.echo(f"Made the account {name}, with the role {role.label}.")


@users.command("password")
@_name_argument
@database_option
def set_password(name: str) -> None:
    """Set a new password, asked for or read from standard input, and sign the person out."""
    from monitor.auth.accounts import get_account_by_name, set_account_password

    with open_database().read() as connection:
        get_account_by_name(connection, name)
    password = _read_new_password()
    with open_author_transaction() as (connection, author):
        set_account_password(connection, name, password, author)
    click.echo(f"{name} has a new password, and is signed out.")


@users.command("link")
@_name_argument
@database_option
def link_user(name: str) -> None:
    """Switch an account to single sign-on. Its password is removed, and its verdicts stay the person's own."""
    from monitor.auth.accounts import release_account_for_linking

    with open_author_transaction() as (connection, author):
        release_account_for_linking(connection, name, author)
    click.echo(f"The next single sign-on with the name {name} gets this account.")


@users.command("role")
@_name_argument
@click.argument("role", type=_ROLE_CHOICE)
@database_option
def set_role(name: str, role: Role) -> None:
    """Change a person's role. It holds at once, on open pages too."""
    from monitor.auth.accounts import set_account_role

    with open_author_transaction() as (connection, author):
        set_account_role(connection, name, role, author)
    click.echo(f"{name} has the role {role.label}.")


@users.command("disable")
@_name_argument
@database_option
def disable_user(name: str) -> None:
    """Sign a person out and keep them out. Their verdicts stay."""
    from monitor.auth.accounts import set_account_disabled

    with open_author_transaction() as (connection, author):
        set_account_disabled(connection, name, True, author)
    click.echo(f"{name} is disabled.")


@users.command("enable")
@_name_argument
@database_option
def enable_user(name: str) -> None:
    """Let a disabled person sign in again."""
    from monitor.auth.accounts import set_account_disabled

    with open_author_transaction() as (connection, author):
        set_account_disabled(connection, name, False, author)
    click.echo(f"{name} can sign in.")


@users.command("sign-out")
@_name_argument
@database_option
def sign_out_user(name: str) -> None:
    """Sign a person out of every browser."""
    from monitor.auth.accounts import revoke_account_sessions

    with open_author_transaction() as (connection, author):
        revoke_account_sessions(connection, name, author)
    click.echo(f"{name} is signed out.")


@click.group("tokens", invoke_without_command=True)
@database_option
@click.pass_context
def token_commands(context: click.Context) -> None:
    """List, make and revoke the tokens with which programs use the HTTP API."""
    if not context.invoked_subcommand:
        context.invoke(list_tokens)


@token_commands.command("list")
@database_option
def list_tokens() -> None:
    """List the tokens that are not revoked."""
    from monitor.auth.tokens import list_api_tokens
    from monitor.storage.settings import get_site_settings

    with open_database().read() as connection:
        zone = get_site_settings(connection).timezone
        tokens = list_api_tokens(connection)
    for token in tokens:
        last_use = f"last used: {format_optional_time(token.used_at, zone)}"
        expiry = f"{'expired' if token.has_expired else 'expires'}: {format_optional_time(token.expires_at, zone)}"
        _print_credential(token.name, token.role, f"made by {token.author}, {last_use}, {expiry}")
    if not tokens:
        print_message("There are no tokens. Make one with `monitor tokens add NAME`.")


@token_commands.command("add")
@_name_argument
@click.option("--role", type=_ROLE_CHOICE, default="viewer", help="Default: viewer. Posting readings takes expert.")
@click.option("--days", type=int, help="Until it expires. Default: it works until it is revoked.")
@database_option
def add_token(name: str, role: Role, days: int | None) -> None:
    """Make a token, and write it to standard output."""
    from monitor.auth.tokens import create_api_token

    with open_author_transaction() as (connection, author):
        secret = create_api_token(connection, name, role, days, author)
    click.echo(secret)
    print_message("Keep it now: it cannot be shown again. Send it in the header `Authorization: Bearer TOKEN`.")


@token_commands.command("revoke")
@_name_argument
@database_option
def revoke_token(name: str) -> None:
    """Stop a token from working, at once."""
    from monitor.auth.tokens import revoke_api_token

    with open_author_transaction() as (connection, author):
        revoke_api_token(connection, name, author)
    click.echo(f"The token {name} is revoked.")


@click.command("audit")
@click.option("--topic", type=click.Choice(["verdicts", "settings", "devices", "imports", "accounts", "logins"]))
@click.option("--person", metavar="NAME", help="Only what this person did.")
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="From this day on.")
@click.option("--count", type=click.IntRange(1, 2**31), help="Only so many of the latest.")
@out_option
@database_option
def export_audit_trail(
    topic: str | None, person: str | None, since: datetime | None, count: int | None, out: Path | None
) -> None:
    """Write who changed which verdict, setting or account, as CSV with the newest first."""
    from monitor.auth.audit import iterate_audit_trail
    from monitor.storage.settings import get_site_settings
    from monitor.transfer.exports import build_audit_frame

    with open_database().read() as connection:
        zone = get_site_settings(connection).timezone
        # Converting a date of year 1 to UTC can overflow, and such a bound excludes nothing.
        start = since.replace(tzinfo=ZoneInfo(zone)) if since and since.year > 1 else None
        frame = build_audit_frame(islice(iterate_audit_trail(connection, topic, person, start), count))
    write_frames([frame], out, zone)


COMMANDS = (users, token_commands, export_audit_trail)
