import pytest

from monitor.auth.accounts import (
    create_account,
    list_accounts,
    revoke_account_sessions,
    set_account_disabled,
    set_account_password,
    set_account_role,
)
from monitor.auth.audit import iterate_audit_trail
from monitor.auth.tokens import create_api_token, list_api_tokens, revoke_api_token
from monitor.core.enums import Role
from monitor.errors import ForbiddenError
from monitor.ingest.files import load_file
from monitor.ingest.http import store_posted_readings
from monitor.ingest.sources import (
    build_source_settings,
    build_upload_settings,
    delete_source,
    request_pull,
    save_source,
)
from monitor.ingest.undo import undo_import
from monitor.storage.database import Actor
from tests.support.clients import PASSWORD, add_test_account
from tests.support.loading import get_time_ago, write_old_file


def wrap_in_transaction(function, *arguments):
    def run_action(database):
        with database.write() as connection:
            function(connection, *arguments)

    return run_action


def test_loading_requires_an_expert_and_sources_and_accounts_require_an_admin(database, tmp_path):
    add_test_account(database, "root")
    path = write_old_file(tmp_path / "pump.csv", f"time,flow\n{get_time_ago(hours=1).isoformat()},1\n")
    request_body = f'{{"device": "fan", "flow": 1, "timestamp": "{get_time_ago(hours=1).isoformat()}"}}'.encode()
    actions_by_role = {
        Role.EXPERT: [
            lambda database: load_file(database, path, {}),
            lambda database: store_posted_readings(database, request_body, True, None, {}, "ann"),
            wrap_in_transaction(build_upload_settings, None, {}),
            wrap_in_transaction(undo_import, 1, "ann"),
        ],
        Role.ADMIN: [
            wrap_in_transaction(build_source_settings, None, "files", {"folder": str(tmp_path)}),
            wrap_in_transaction(save_source, "drop", "files", {"folder": str(tmp_path)}, "ann"),
            wrap_in_transaction(request_pull, "drop", "ann"),
            wrap_in_transaction(delete_source, "drop", "ann"),
            wrap_in_transaction(create_account, "bo", PASSWORD, Role.VIEWER, "ann"),
            wrap_in_transaction(set_account_role, "bo", Role.ADMIN, "ann"),
            wrap_in_transaction(set_account_password, "bo", PASSWORD, "ann"),
            wrap_in_transaction(set_account_disabled, "bo", True, "ann"),
            wrap_in_transaction(revoke_account_sessions, "bo", "ann"),
            wrap_in_transaction(create_api_token, "mes", Role.VIEWER, None, "ann"),
            wrap_in_transaction(revoke_api_token, "mes", "ann"),
            *map(wrap_in_transaction, (list_accounts, list_api_tokens, iterate_audit_trail)),
        ],
    }
    for required_role, actions in actions_by_role.items():
        for run_action in actions:
            for role in map(Role, range(required_role)):
                with pytest.raises(ForbiddenError, match=f"takes the role {required_role.label}"):
                    run_action(database.with_actor(Actor("ann", role)))
            run_action(database.with_actor(Actor("ann", required_role)))
