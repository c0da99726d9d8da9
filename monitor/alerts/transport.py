"""Sends one message through Apprise. It keeps the URL's secrets out of errors and logs."""

import logging
import mimetypes
import os
import re
import threading
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from monitor.alerts.messages import AlertMessage
from monitor.errors import Refusal
from monitor.settings.alerts import SECRET_VARIABLE_PATTERN, AlertTarget

if TYPE_CHECKING:
    from apprise import NotifyBase

    from monitor.alerts.formatting import FormattedMessage

SEND_TIMEOUT_SECONDS = 45  # for the whole send: a server that answers byte by byte never triggers a socket timeout
HIDDEN_PATH_MESSAGE = (
    "The URL's path may hold a token, so it is hidden, and backups omit it. Put the whole URL in an environment "
    "variable whose name begins with MONITOR_SECRET_, and change the recipient's URL to that name."
)
_SENDER_NAME = "Plant monitor"
_NOTIFY_TYPE_BY_LEVEL = ("info", "info", "warning", "failure")
_CONTENT_REJECTED_PATTERN = re.compile(r"error=(400|413)\b|\(552, b")  # the last is SMTP's status for a size limit
_TEAMS_MAX_BODY_LENGTH = 8_000  # Apprise states 1,000 characters, but Teams accepts 28 KB
# Apprise's log may quote any part of the URL or of the response, so a failure is reported only in these fixed texts.
_CAUSE_BY_LOG_PATTERN = {
    r"error=([1-5]\d\d)\b": "The server answered with HTTP status {}.",
    r"(?i)certificate.verify.failed": "The server's certificate is not trusted.",
    r"\(5(?:3[045]), b": "The mail server did not accept the login.",
    r"(?:\(|was refused: )([45]\d\d),? b": "The mail server answered with status {}.",
    r"no Email recipients": "The URL names no recipient. Add ?to=ADDRESS.",
    r"(?i)STARTTLS extension not supported|\[SSL|SSLError": "No encrypted connection could be made.",
    r"(?i)timed out": "The server did not answer in time.",
    r"(?i)connection refused|actively refused": "The server refused the connection.",
    r"(?i)failed to resolve|name or service|name resolution|getaddrinfo": "The server's name is not known.",
    r"(?i)connection error": "The server could not be reached.",
}
_CAPTURED_LOGGERS = (
    "apprise",
    "urllib3.connection",
    "urllib3.connectionpool",
    "urllib3.response",
    "urllib3.util.retry",
)
_captured_logs = threading.local()  # its `lines` exist in a thread that is sending


@dataclass(frozen=True)
class SendResult:
    sent: bool
    error: str | None = None  # set together with `sent` if only some recipients were reached


def send_message(target: AlertTarget, message: AlertMessage, dashboard_url: str) -> SendResult:
    """Send `message` with links into `dashboard_url`. A failure or a timeout is returned, not raised."""
    if target.has_hidden_path:  # the database was restored from a backup
        return SendResult(False, HIDDEN_PATH_MESSAGE)
    results: list[SendResult] = []
    thread = threading.Thread(
        target=lambda: results.append(_send_without_timeout(target, message, dashboard_url)), daemon=True
    )
    thread.start()
    thread.join(SEND_TIMEOUT_SECONDS)
    if results:
        return results[0]
    return SendResult(False, f"The server did not finish within {SEND_TIMEOUT_SECONDS} seconds.")


def validate_target_url(target: AlertTarget) -> None:
    """Raise `Refusal` if Apprise rejects the URL. Skip the check if a variable is unset: the worker may have it."""
    if all(os.environ.get(name) for name in list_secret_variables(target)):
        _create_service(target)


def list_secret_variables(target: AlertTarget) -> list[str]:
    return [name for name in (target.url, target.password_variable) if SECRET_VARIABLE_PATTERN.fullmatch(name)]


def _send_without_timeout(target: AlertTarget, message: AlertMessage, dashboard_url: str) -> SendResult:
    log_lines: list[str] = []
    _captured_logs.lines = log_lines
    try:
        if _notify_service(_create_service(target), message, dashboard_url, log_lines):
            return SendResult(True)
    except Refusal as refusal:
        return SendResult(False, str(refusal))
    except Exception as error:
        log_lines.append(str(error))
    cause = _describe_failure("\n".join(log_lines))
    # A partial delivery counts as sent. Each retry would repeat the message to the recipients who have it.
    if _is_partly_sent(log_lines):
        return SendResult(True, f"Only some recipients were reached. {cause}")
    return SendResult(False, cause)


def _describe_failure(log_text: str) -> str:
    for pattern, cause in _CAUSE_BY_LOG_PATTERN.items():
        if match := re.search(pattern, log_text):
            return cause.format(*match.groups())
    return "The service did not take it."


def _notify_service(service: NotifyBase, message: AlertMessage, dashboard_url: str, log_lines: list[str]) -> bool:
    """Send the longest version that fits. If the server rejects its size, drop the attachments, and then the lines."""
    from apprise import OverflowMode
    from apprise.attachment.memory import AttachMemory
    from apprise.plugins.custom_json import NotifyJSON

    from monitor.alerts.formatting import is_mail_service, list_fitting_messages

    if message.fields and isinstance(service, NotifyJSON):
        service.payload_extras.update(message.fields)
    longest, *shorter = list_fitting_messages(service, message, dashboard_url)
    attempts: list[tuple[FormattedMessage, list[AttachMemory]]] = [
        (version, []) for version in (longest, *shorter[-1:])
    ]
    if message.attachments and is_mail_service(service) and service.attachment_support:
        files = [
            AttachMemory(content, name, mimetypes.guess_type(name)[0]) for name, content in message.attachments.items()
        ]
        service.overflow_mode = OverflowMode.UPSTREAM  # TRUNCATE would keep only the first file
        attempts.insert(0, (longest, files))
    for version, files in attempts:
        log_lines.clear()
        # Bypass `Apprise.notify`: a hanging server could exhaust its shared thread pool.
        if service.notify(**vars(version), attach=files or None, notify_type=_NOTIFY_TYPE_BY_LEVEL[message.level]):
            return True
        if _is_partly_sent(log_lines) or not any(map(_CONTENT_REJECTED_PATTERN.search, log_lines)):
            break
    return False


def _is_partly_sent(log_lines: list[str]) -> bool:
    return any(line.startswith(("Sent ", "SMTP recipient ")) for line in log_lines)


def _create_service(target: AlertTarget) -> NotifyBase:
    _install_log_capture()
    from apprise import Apprise, AppriseAsset

    # No redirects: a redirected POST arrives as a GET without the message, and would count as sent.
    asset = AppriseAsset(
        app_id=_SENDER_NAME, app_desc=_SENDER_NAME, image_url_mask="", image_url_logo="", http_redirects=False
    )
    url = _resolve_url(target)
    try:
        # Apprise recognises the https:// URLs of Teams and Slack. Any other http(s):// URL is a generic webhook.
        service = Apprise.instantiate(url, asset) or Apprise.instantiate(_to_json_webhook_url(url), asset)
    except Exception:
        service = None
    if service is None:
        subject = f"The URL in {target.url}" if SECRET_VARIABLE_PATTERN.fullmatch(target.url) else "The URL"
        raise Refusal(f"{subject} is incomplete, or of no service that Apprise knows. Mail needs a from= address.")
    _set_service_limits(service, url)
    return service


def _set_service_limits(service: NotifyBase, url: str) -> None:
    """Replace Apprise's defaults, which are 4-second timeouts and no size limit. The URL's options take precedence."""
    from apprise import OverflowMode

    options = dict(parse_qsl(urlsplit(url).query))
    if "rto" not in options:
        service.socket_read_timeout = SEND_TIMEOUT_SECONDS
    if "cto" not in options:  # SMTP uses this one for every response
        service.socket_connect_timeout = SEND_TIMEOUT_SECONDS
    if "overflow" not in options:
        service.overflow_mode = OverflowMode.TRUNCATE
    if service.url(privacy=True).startswith("workflow"):
        service.body_maxlen = _TEAMS_MAX_BODY_LENGTH


def _resolve_url(target: AlertTarget) -> str:
    """Return the target's URL with its secrets from the environment."""
    url = _read_secret(target.url).strip() if SECRET_VARIABLE_PATTERN.fullmatch(target.url) else target.url
    if not target.password_variable:
        return url
    parts = urlsplit(url)
    user = parts.username or quote(dict(parse_qsl(parts.query))["user"], safe="")
    password = quote(_read_secret(target.password_variable), safe="")
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=f"{user}:{password}@{host}").geturl()


def _to_json_webhook_url(url: str) -> str:
    """Convert an http(s):// URL to Apprise's json(s)://, where a "-" prefix forwards a query parameter."""
    parts = urlsplit(url)
    query = urlencode([(f"-{name}", value) for name, value in parse_qsl(parts.query)], quote_via=quote)
    return parts._replace(scheme={"http": "json", "https": "jsons"}[parts.scheme], query=query).geturl()


def _read_secret(variable_name: str) -> str:
    if secret := os.environ.get(variable_name):
        return secret
    raise Refusal(f"{variable_name} is not set. Set it wherever `monitor` is started, and start it again.")


@cache
def _install_log_capture() -> None:
    for name in _CAPTURED_LOGGERS:
        logging.getLogger(name).addFilter(_capture_log_record)
    logging.getLogger("apprise").setLevel(logging.DEBUG)


def _capture_log_record(record: logging.LogRecord) -> bool:
    """A log filter that drops every record, since it may contain a URL, and keeps the text for `_describe_failure`."""
    if hasattr(_captured_logs, "lines") and (record.levelno >= logging.INFO or "Exception" in str(record.msg)):
        _captured_logs.lines.append(record.getMessage())
    return False
