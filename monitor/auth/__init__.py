"""Accounts, login sessions, API tokens and the audit trail. Roles are checked by `storage.database.require_role`."""
