"""Settings of alert targets. They never contain a secret: a target names the environment variable that holds it."""

import re
from typing import Annotated, Any, Literal, Self, get_args
from urllib.parse import parse_qsl, urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from monitor.core.enums import Severity

AlertTopic = Literal["events", "reminders", "digest", "job", "cases", "assignments", "report"]
ALERT_TOPICS: tuple[AlertTopic, ...] = get_args(AlertTopic)

SECRET_VARIABLE_PATTERN = re.compile(r"MONITOR_SECRET_[A-Z0-9_]+")
TARGET_NAME_PATTERN = re.compile(r"\w([\w .-]{0,58}\w)?")
TARGET_NAME_RULE = "A recipient's name has up to 60 letters, digits, spaces, dots and dashes."

_MAIL_OPTIONS = {"to", "cc", "bcc", "from", "name", "reply", "smtp", "user", "mode", "verify", "cto", "rto"}
_WEBHOOK_OPTIONS = {"method", "verify", "cto", "rto"}
# The schemes that may be stored as a literal URL, with their allowed query options. In the URLs of other services, a
# token cannot be distinguished from the rest.
_OPTIONS_BY_LITERAL_SCHEME = {
    **dict.fromkeys(("mailto", "mailtos"), _MAIL_OPTIONS),
    **dict.fromkeys(("json", "jsons"), _WEBHOOK_OPTIONS),
    **dict.fromkeys(("http", "https"), frozenset[str]()),
}
# A token can look like any word, so a stored path has too few characters for one besides these common words.
_COMMON_PATH_WORD_PATTERN = re.compile(
    r"(?:alarm|alert|api|app|asset|callback|cmms|create|endpoint|equipment|erp|event|hook|in|inbound|incident|incoming"
    r"|integration|issue|json|maintenance|mes|message|monitor|monitoring|new|notification|notify|order|php|plant|post"
    r"|receive|request|rest|scada|send|service|ticket|trigger|v[0-9]|web|webhook|work|workorder)s?",
    re.IGNORECASE,
)
_MAX_OTHER_PATH_CHARACTERS = 5
# Replaces a path that 0.1.0 accepted and that may hold a token. The path itself is in `alert_targets.hidden_path`.
HIDDEN_PATH = "/…"
_USE_VARIABLE_HINT = (
    "put the whole URL in an environment variable whose name begins with MONITOR_SECRET_, and give that name instead"
)


def may_hold_token(url_path: str) -> bool:
    words = re.split("[/_.-]|(?<=[a-z])(?=[A-Z])", url_path)
    other_words = (word for word in words if not _COMMON_PATH_WORD_PATTERN.fullmatch(word))
    return sum(map(len, other_words)) > _MAX_OTHER_PATH_CHARACTERS


def _validate_url(url: str) -> str:
    """Accept a variable name, or a URL that has no secret. The error messages must not quote any part of `url`."""
    if SECRET_VARIABLE_PATTERN.fullmatch(url):
        return url
    try:
        parts = urlsplit(url)
        is_well_formed = bool(parts.hostname) and parts.port != 0 and url.isprintable() and not parts.fragment
    except ValueError:
        is_well_formed = False
    if not is_well_formed or parts.scheme not in _OPTIONS_BY_LITERAL_SCHEME:
        raise ValueError(
            f"give a mailto:// URL or a webhook's http(s):// URL; for other services, {_USE_VARIABLE_HINT}"
        )
    if parts.password is not None:
        raise ValueError(
            f"leave the password out and name its variable under password_variable, or {_USE_VARIABLE_HINT}"
        )
    options = {name for name, _ in parse_qsl(parts.query.replace(";", "&"), keep_blank_values=True)}
    # In a mail URL, any path is most likely the rest of a password that contains a slash.
    is_mail = parts.scheme.startswith("mailto")
    is_path_safe = not parts.path.strip("/_.-") if is_mail else not may_hold_token(parts.path)
    if not (is_path_safe and options <= _OPTIONS_BY_LITERAL_SCHEME[parts.scheme]):
        raise ValueError(f"this URL may hold a token, which is never stored; {_USE_VARIABLE_HINT}")
    return url


def _validate_variable_name(name: str) -> str:
    if name and not SECRET_VARIABLE_PATTERN.fullmatch(name):
        raise ValueError("give the name of an environment variable, such as MONITOR_SECRET_MAIL")
    return name


def _validate_dashboard_url(address: str) -> str:
    if address and not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./~-]*)?", address, re.ASCII):
        raise ValueError("give the address at which people open the dashboard, such as https://monitor.example.com")
    return address.rstrip("/")


def _validate_target_name(name: str) -> str:
    if not TARGET_NAME_PATTERN.fullmatch(name):
        raise ValueError(TARGET_NAME_RULE)
    return name


def _wrap_string_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class AlertTarget(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    url: Annotated[str, AfterValidator(_validate_url)] = Field(
        max_length=2000, description="A URL without a secret, or the name of the variable that holds one."
    )
    password_variable: Annotated[str, AfterValidator(_validate_variable_name)] = ""
    areas: Annotated[tuple[str, ...], BeforeValidator(_wrap_string_in_list)] = Field(
        default=(), description="Default: all."
    )
    severity: Severity = Field(default=Severity.LOW, description="The least that is sent.")
    topics: Annotated[tuple[AlertTopic, ...], BeforeValidator(_wrap_string_in_list)] = Field(
        default=ALERT_TOPICS, min_length=1
    )

    @model_validator(mode="after")
    def _validate_login(self) -> Self:
        parts = urlsplit(self.url)
        options = dict(parse_qsl(parts.query))
        if not self.password_variable:
            if parts.username and not parts.scheme.startswith("mailto"):  # a user name alone is a token
                raise ValueError(f"a user needs a password_variable; or {_USE_VARIABLE_HINT}")
        elif not parts.scheme:
            raise ValueError("a URL in a variable holds its own password, so leave password_variable out")
        elif not (parts.username or options.get("user")):
            raise ValueError("a password needs a user, as in mailtos://user@host")
        elif not parts.scheme.endswith("s") or options.get("mode", "ssl") not in ("ssl", "starttls"):
            raise ValueError("others could read the password; use mailtos:// or https://")
        return self

    @property
    def has_hidden_path(self) -> bool:
        return urlsplit(self.url).path == HIDDEN_PATH

    def reveal_path(self, hidden_path: str | None) -> Self:
        """Return the target to send to. It must be neither stored nor shown."""
        return self.model_copy(update={"url": self.url.replace(HIDDEN_PATH, hidden_path or HIDDEN_PATH)})

    def covers_area(self, area: str) -> bool:
        return not self.areas or area.casefold() in map(str.casefold, self.areas)


class AlertSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    targets: dict[Annotated[str, AfterValidator(_validate_target_name)], AlertTarget] = Field(default_factory=dict)
    address: Annotated[str, AfterValidator(_validate_dashboard_url)] = Field(
        default="", description="Where links lead."
    )
    digest_hour: int = Field(default=7, ge=0, le=23, description="In the site's zone.")

    def select_targets(self, topic: AlertTopic) -> dict[str, AlertTarget]:
        """Return the targets that subscribe to `topic`, by name."""
        return {name: target for name, target in self.targets.items() if topic in target.topics}
