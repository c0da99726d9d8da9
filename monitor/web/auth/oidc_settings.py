"""The settings of single sign-on. They come from the environment, so that no page can change who may sign in."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.web.auth.policy import is_loopback

_PREFIX = "MONITOR_OIDC_"


@dataclass(frozen=True)
class OidcSettings:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    scope: str
    groups_claim: str
    role_by_group: Mapping[str, Role]

    def find_role(self, claims: Mapping[str, Any]) -> Role | None:
        """Return the highest role of the user's groups, or None if no group has one."""
        groups = claims.get(self.groups_claim)
        names = groups if isinstance(groups, list) else [groups]
        return max((role for group, role in self.role_by_group.items() if group in names), default=None)


def read_oidc_settings() -> OidcSettings | None:
    """Return None if no variable is set, and raise `Refusal` if they are incomplete."""
    values = {
        name.removeprefix(_PREFIX): text for name, text in os.environ.items() if name.startswith(_PREFIX) and text
    }
    if not values:
        return None
    for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET"):
        if name not in values:
            raise Refusal(f"Single sign-on needs {_PREFIX}{name}. Set it, or unset all {_PREFIX} variables.")
    issuer = urlsplit(values["ISSUER"])
    if not (issuer.scheme == "https" or (issuer.scheme == "http" and is_loopback(issuer.hostname or ""))):
        raise Refusal(f"{_PREFIX}ISSUER must be an https:// URL.")
    variable_by_role = {role: f"{role.name}S" for role in Role}
    role_by_group = {  # of a group's roles, the highest comes last
        group.strip(): role
        for role, variable in variable_by_role.items()
        for group in values.get(variable, "").split(",")
        if group.strip()
    }
    if not role_by_group:
        names = ", ".join(f"{_PREFIX}{variable}" for variable in variable_by_role.values())
        raise Refusal(f"Nobody could use single sign-on. Name a group in one of {names}.")
    if not (find_spec("authlib") and find_spec("httpx2")):
        raise Refusal("Single sign-on needs further packages. Install them with pip install 'plant-monitor[oidc]'.")
    return OidcSettings(
        issuer=values["ISSUER"],
        client_id=values["CLIENT_ID"],
        client_secret=values["CLIENT_SECRET"],
        scope=" ".join(dict.fromkeys(["openid", *values.get("SCOPE", "profile email").split()])),
        groups_claim=values.get("GROUPS_CLAIM", "groups"),
        role_by_group=role_by_group,
    )
