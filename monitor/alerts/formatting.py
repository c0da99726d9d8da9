"""Formats a message for one Apprise service: it escapes users' text, and keeps within the service's size limit."""

from dataclasses import dataclass

from apprise import NotifyBase, NotifyFormat
from apprise.conversion import convert_between

from monitor.alerts.messages import AlertMessage, format_single_line, iterate_shortened_messages

_MAX_TITLE_LENGTH = 200
_WEBHOOK_SCHEMES = ("json", "xml", "form")


@dataclass(frozen=True)
class FormattedMessage:
    """The fields are parameters of `NotifyBase.notify`."""

    title: str
    body: str
    body_format: NotifyFormat


def list_fitting_messages(service: NotifyBase, message: AlertMessage, dashboard_url: str) -> list[FormattedMessage]:
    """Return the versions of `message` that `service` accepts, longest first. If there is none, return the shortest."""
    versions = [_format_message(service, version, dashboard_url) for version in iterate_shortened_messages(message)]
    return [version for version in versions if _is_within_limits(service, version.body)] or versions[-1:]


def _format_message(service: NotifyBase, message: AlertMessage, dashboard_url: str) -> FormattedMessage:
    # A mail client would decode "=?" as the start of an RFC 2047 encoded word.
    title = format_single_line(message.title, _MAX_TITLE_LENGTH).replace("=?", "= ?")
    lines = [(format_single_line(text), page and f"{dashboard_url}/{page}") for text, page in message.lines]
    body_format = NotifyFormat.TEXT
    if not _has_plain_title(service):
        # Move the title into the body, since Apprise does not escape every service's title. A zero-width space after
        # "@" prevents a mention of the whole channel.
        lines = [(text.replace("@", "@\u200b"), link) for text, link in [(title, ""), *lines]]
        title = ""
        if service.resolve_format(NotifyFormat.TEXT) == NotifyFormat.MARKDOWN:
            body_format = NotifyFormat.MARKDOWN
            escaped_lines = [(convert_between(NotifyFormat.TEXT, body_format, text), link) for text, link in lines]
            lines = [(f"{text} [Open]({link})" if link else text, "") for text, link in escaped_lines]
    return FormattedMessage(title, "\n\n".join(f"{text}\n{link}".strip() for text, link in lines), body_format)


def is_mail_service(service: NotifyBase) -> bool:
    """Apprise has no category for mail, but only mail has blind copies."""
    return "bcc" in service.template_args


def _has_plain_title(service: NotifyBase) -> bool:
    return is_mail_service(service) or service.url(privacy=True).startswith(_WEBHOOK_SCHEMES)


def _is_within_limits(service: NotifyBase, body: str) -> bool:
    """A limit of 0 means none."""
    size = service.body_reserved + len(body.encode() if service.maxlen_in_bytes else body)
    return not (0 < service.body_maxlen < size or 0 < service.body_max_line_count <= body.count("\n"))
