import csv
import os
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner

from monitor.auth.sessions import create_session
from monitor.auth.tokens import find_valid_token
from monitor.cli import main
from monitor.storage.database import Database
from tests.support.clients import PASSWORD
from tests.support.commands import get_cli_error, get_cli_output


@pytest.fixture
def site():
    with closing(Database()) as database:
        yield database


def run_users_command(stdin, *arguments):
    return CliRunner().invoke(main, ["users", *arguments], stdin, catch_exceptions=False).output


def test_default_database_directory_is_private(site):
    assert os.name == "nt" or Path(str(site)).parent.stat().st_mode & 0o077 == 0


def test_serving_other_machines_requires_an_account(site):
    for options in (["--host", "0.0.0.0"], ["--host", ""], ["--public-url", "https://monitor.example"]):
        assert "monitor users add NAME" in get_cli_error("serve", *options)


def test_serving_other_machines_without_tls_requires_opt_in(site, monkeypatch):
    monkeypatch.setattr("monitor.web.server.check_can_listen", lambda *_: None)
    monkeypatch.setattr("monitor.cli.serve._run_server", lambda *_, **__: None)
    run_users_command(PASSWORD, "add", "ann")
    for options in (["--host", "0.0.0.0"], ["--public-url", "http://monitor.example"]):
        assert "--unencrypted-login" in get_cli_error("serve", *options)
        get_cli_output("serve", *options, "--unencrypted-login")
    get_cli_output("serve", "--host", "0.0.0.0", "--public-url", "https://monitor.example")


@pytest.mark.slow
def test_account_commands_and_their_audit_trail(site):
    assert "12 to 256 characters" in run_users_command("", "add", "ann")
    assert "not UTF-8" in run_users_command("blåbærsyltetøy".encode("cp1252"), "add", "ann")
    assert "role admin" in run_users_command(f"\ufeff{PASSWORD}\r\n", "add", "ann")
    assert "role viewer" in run_users_command(PASSWORD, "add", "=bo")
    assert create_session(site, "ann", PASSWORD, "here", timedelta(hours=1))
    assert "last admin" in get_cli_error("users", "disable", "ann")
    assert "no account 'cy'" in get_cli_error("users", "role", "cy", "expert")
    for arguments in (["role", "=bo", "admin"], ["sign-out", "ann"], ["disable", "ann"]):
        get_cli_output("users", *arguments)
    assert [line.split()[:3] for line in get_cli_output("users", "list").splitlines()] == [
        ["=bo", "admin", "last"],
        ["ann", "admin", "disabled"],
    ]
    run_users_command("four blue valves\n", "password", "=bo")
    assert create_session(site, "=bo", "four blue valves", "here", timedelta(hours=1))
    latest_entries = list(csv.DictReader(get_cli_output("audit", "--count", 3, "--since", "2020-01-01").splitlines()))
    assert [row["text"] for row in latest_entries[1:]] == ["Set a new password for =bo", "Disabled the account ann"]
    assert latest_entries[0]["person"] == "'=bo"
    assert get_cli_output("audit", "--person", "nobody") == "time,person,topic,device,text\n"


def test_token_secret_is_printed_only_once(site):
    secret = get_cli_output("tokens", "add", "mes", "--role", "expert", "--days", 30).strip()
    with site.read() as connection:
        assert find_valid_token(connection, secret).role.label == "expert"
    assert secret not in get_cli_output("tokens") + get_cli_output("audit")
    get_cli_output("tokens", "revoke", "mes")
    assert get_cli_output("tokens") == ""
