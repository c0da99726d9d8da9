"""Converts each device's `signals`, `peaks` and `threshold_factors` to layers that are merged key by key.

Until now a device's value replaced the site's whole, and listed every field of a signal. A converted layer gives the
same settings: it removes the site's other keys with null, and omits the fields that nobody has set.
"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_versions = sa.table(
    "device_settings", sa.column("id"), sa.column("overrides", sa.JSON), sa.column("defaults", sa.JSON)
)


def upgrade() -> None:
    connection = op.get_bind()
    for version_id, overrides, defaults in connection.execute(sa.select(_versions)).all():
        converted = dict(overrides)
        for name in overrides.keys() & {"signals", "peaks", "threshold_factors"}:
            inherited = defaults.get(name) or {}
            own = _omit_unset_fields(overrides[name], inherited) if name == "signals" else overrides[name]
            converted[name] = dict.fromkeys(inherited) | own
        if converted != overrides:
            connection.execute(_versions.update().where(_versions.c.id == version_id).values(overrides=converted))


def _omit_unset_fields(values: dict[str, Any], inherited: dict[str, Any]) -> dict[str, Any]:
    """Omit the fields that have their built-in default, unless they hide an inherited value."""
    result = {}
    for key, value in values.items():
        if isinstance(value, dict):
            value = _omit_unset_fields(value, inherited.get(key) or {})
        if key in inherited or not (value is True or value in (None, "", {})):
            result[key] = value
    return result
