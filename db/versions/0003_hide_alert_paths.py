"""Removes the paths of alert URLs that may hold a token from every version of the site's settings.

The current path of each target moves to `alert_targets.hidden_path`, so that its alerts still arrive.
"""

from urllib.parse import urlsplit

import sqlalchemy as sa
from alembic import op

from monitor.settings.alerts import HIDDEN_PATH, may_hold_token

revision = "0003"
down_revision = "0002"

_SETTINGS = sa.table("site_settings", sa.column("id"), sa.column("values", sa.JSON()))
_TARGETS = sa.table("alert_targets", sa.column("name"), sa.column("hidden_path"))


def upgrade() -> None:
    op.add_column("alert_targets", sa.Column("hidden_path", sa.Text(), nullable=True))
    paths: dict[str, str] = {}
    for version_id, values in op.get_bind().execute(sa.select(_SETTINGS).order_by(_SETTINGS.c.id)).all():
        paths = {}
        for name, target in values.get("alerts", {}).get("targets", {}).items():
            parts = urlsplit(target["url"])
            if parts.scheme and may_hold_token(parts.path):
                paths[name] = parts.path
                target["url"] = parts._replace(path=HIDDEN_PATH).geturl()
        if paths:
            op.execute(_SETTINGS.update().where(_SETTINGS.c.id == version_id).values({"values": values}))
    for name, path in paths.items():
        op.execute(_TARGETS.update().where(_TARGETS.c.name == name).values(hidden_path=path))
