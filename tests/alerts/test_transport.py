import logging
import ssl
import subprocess
import threading

import pytest
from aiosmtpd.smtp import AuthResult
from apprise.plugins.discord import NotifyDiscord
from apprise.plugins.sendgrid import NotifySendGrid
from apprise.plugins.slack import NotifySlack

from monitor.alerts.formatting import list_fitting_messages
from monitor.alerts.messages import AlertMessage, truncate_lines
from monitor.alerts.transport import SendResult, _create_service, send_message
from monitor.settings.alerts import AlertTarget
from tests.support.postgres import find_free_port
from tests.support.receivers import serve_mailbox

NAME_WITH_MARKUP = (
    "Kühler <b>1</b>\r\nBcc: x@example.com [pay](http://example.com) <!channel> <at>Ann</at> =?utf-8?q?x?= {{DATE()}}"
)
MESSAGE = AlertMessage(f"{NAME_WITH_MARKUP}: high", [(f"{NAME_WITH_MARKUP}: flow froze.", "review?event=7")], 3)
DASHBOARD_URL = "https://monitor.example.com"
LINK = f"{DASHBOARD_URL}/review?event=7"
EVENT_LINES = [(f"pump {index}: {'x' * 150}", f"review?event={index}") for index in range(30)]
LONG_MESSAGE = AlertMessage("30 alerts", truncate_lines(EVENT_LINES, "review"))
SECRET = "s3cr3t-T0ken"


@pytest.fixture(scope="module")
def tls_context(tmp_path_factory):
    file = tmp_path_factory.mktemp("tls") / "server.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    subprocess.run([*command.split(), "-keyout", file.with_suffix(".key"), "-out", file], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file, file.with_suffix(".key"))
    return context


@pytest.fixture
def send_to(monkeypatch):
    def send_by_variable(url, message=MESSAGE):
        monkeypatch.setenv("MONITOR_SECRET_URL", url)
        return send_message(AlertTarget(url="MONITOR_SECRET_URL"), message, DASHBOARD_URL)

    return send_by_variable


def test_mail_is_plain_text_without_injected_headers(mailbox):
    assert send_message(AlertTarget(url=mailbox.build_url()), MESSAGE, DASHBOARD_URL) == SendResult(True)
    ((recipients, mail),) = mailbox.mails
    assert (recipients, mail["Bcc"], mail.get_content_type()) == (["crew@example.com"], None, "text/plain")
    assert mail["Subject"] == f"{NAME_WITH_MARKUP}: high".replace("\r\n", " ").replace("=?", "= ?")
    assert mail.get_content().splitlines() == [f"{NAME_WITH_MARKUP}: flow froze.".replace("\r\n", " "), LINK]


def test_partial_mail_delivery_counts_as_sent_with_error(mailbox):
    result = send_message(
        AlertTarget(url=mailbox.build_url("crew@example.com,gone@example.com")), MESSAGE, DASHBOARD_URL
    )
    assert result == SendResult(True, "Only some recipients were reached. The mail server answered with status 550.")
    assert not send_message(AlertTarget(url=mailbox.build_url("gone@example.com")), MESSAGE, DASHBOARD_URL).sent


def test_mail_password_is_read_from_variable(tls_context, monkeypatch):
    password = "p@ss/w:rd#1 %41?"

    def authenticate_login(server, session, envelope, mechanism, login):
        return AuthResult(success=login == (b"me@example.com", password.encode()), handled=False)

    with serve_mailbox(tls_context=tls_context, authenticator=authenticate_login, auth_required=True) as mailbox:
        url = mailbox.build_url().replace("mailto", "mailtos") + "&user=me@example.com"

        def get_send_error(url):
            return send_message(
                AlertTarget(url=url, password_variable="MONITOR_SECRET_MAIL"), MESSAGE, DASHBOARD_URL
            ).error

        assert get_send_error(url).startswith("MONITOR_SECRET_MAIL is not set.")
        monkeypatch.setenv("MONITOR_SECRET_MAIL", "wrong")
        assert get_send_error(url) == "The server's certificate is not trusted."
        assert get_send_error(f"{url}&verify=no") == "The mail server did not accept the login."
        monkeypatch.setenv("MONITOR_SECRET_MAIL", password)
        assert get_send_error(f"{url}&verify=no") is None


def test_slack_message_escapes_markup_and_mentions(webhook, send_to, monkeypatch):
    monkeypatch.setattr(NotifySlack, "webhook_url", webhook.url)
    assert send_to("https://hooks.slack.com/services/T0000/B0000/abc123").sent
    (attachment,) = webhook.pop_posts()[0]["attachments"]
    assert webhook.request_paths == ["/T0000/B0000/abc123"]
    assert (attachment["title"], attachment["text"].count("&lt;!channel&gt;")) == ("", 2)
    assert "<" not in attachment["text"]
    assert attachment["text"].endswith(f"\n{LINK}")


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_teams_message_escapes_markup_and_mentions(webhook, send_to, tls_context):
    webhook.socket = tls_context.wrap_socket(webhook.socket, server_side=True)
    assert send_to(f"workflows://127.0.0.1:{webhook.server_port}/abc/signature?verify=no").sent
    card = webhook.pop_posts()[0]["attachments"][0]["content"]
    (block,) = card["body"]
    assert "entities" not in card["msteams"]
    assert block["text"].endswith(f" [Open]({LINK})")
    assert block["text"].count("](") == 1
    assert not any(markup in block["text"] for markup in ("<b>", "<at>", "{{"))


def test_webhook_path_and_query_are_preserved(webhook, send_to):
    assert send_to(f"{webhook.url}/in/{SECRET}?key=a%2Bb%20c&code=x%3D").sent
    assert webhook.request_paths == [f"/in/{SECRET}?key=a%2Bb+c&code=x%3D"]


def test_redirect_counts_as_failure(webhook, send_to):
    webhook.status = 302
    assert send_to(webhook.url) == SendResult(False, "The server answered with HTTP status 302.")


def test_failure_reports_cause_without_secret(webhook, send_to, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    webhook.status = 403
    closed_address = f"127.0.0.1:{find_free_port()}"
    causes = {
        f"{webhook.url}/{SECRET}?key={SECRET}": "HTTP status 403",
        f"json://user:{SECRET}@{closed_address}/{SECRET}": "refused the connection",
        f"mailto://user:{SECRET}@{closed_address}?from=a@example.com": "refused the connection",
        f"{webhook.url.replace('http', 'https')}/{SECRET}": "No encrypted connection",
        f"nothing://{SECRET}": "MONITOR_SECRET_URL is incomplete",
        SECRET: "MONITOR_SECRET_URL is incomplete",
    }
    for url, cause in causes.items():
        result = send_to(url)
        assert (result.sent, cause in result.error, SECRET in result.error) == (False, True, False), result
    assert SECRET not in caplog.text + "".join(capfd.readouterr())


def test_discord_message_keeps_whole_lines_and_counts_the_rest(webhook, send_to, monkeypatch):
    monkeypatch.setattr(NotifyDiscord, "notify_url", webhook.url)
    assert send_to("discord://1234/token", LONG_MESSAGE).sent
    content = webhook.pop_posts()[0]["content"]
    assert (1800 < len(content) <= 2000, content.count("event=")) == (True, 9)
    assert content.endswith(f"And 21 more.\n{DASHBOARD_URL}/review")
    assert send_to("discord://1234/token", AlertMessage("Title", [("@" * 800, "x" * 800)])).sent
    assert len(webhook.pop_posts()[0]["content"]) <= 2000


def test_message_over_unknown_limit_is_sent_as_title_and_link(webhook, send_to):
    webhook.max_body_size = 1000
    assert send_to(webhook.url, LONG_MESSAGE) == SendResult(True)
    (post,) = webhook.pop_posts()
    assert (post["title"], post["message"]) == ("30 alerts", f"And 30 more.\n{DASHBOARD_URL}/review")


@pytest.mark.slow
def test_receiver_may_answer_after_apprise_default_timeout(webhook, send_to):
    webhook.may_respond.clear()
    threading.Timer(6, webhook.may_respond.set).start()
    assert send_to(webhook.url) == SendResult(True)


def test_mail_through_api_has_subject_and_escaped_body(webhook, send_to, monkeypatch):
    monkeypatch.setattr(NotifySendGrid, "notify_url", webhook.url)
    assert send_to("sendgrid://key:monitor@example.com/crew@example.com").sent
    (post,) = webhook.pop_posts()
    assert post["subject"].startswith("Kühler <b>1</b> Bcc: x@example.com")
    assert "&lt;b&gt;1" in post["content"][0]["value"]


@pytest.mark.parametrize(
    ("url", "expected_title", "expected_link_count"),
    [
        ("mailgun://monitor@example.com/key/crew@example.com", "30 alerts", 20),
        ("o365://monitor@example.com/tenant/ab-cd-ef/secret/crew@example.com", "30 alerts", 20),
        ("workflows://127.0.0.1/abc/signature", "", 20),
        ("pover://user@token", "", 4),
    ],
)
def test_title_and_length_depend_on_service(url, expected_title, expected_link_count, monkeypatch):
    monkeypatch.setenv("MONITOR_SECRET_URL", url)
    service = _create_service(AlertTarget(url="MONITOR_SECRET_URL"))  # nothing is sent
    message = list_fitting_messages(service, LONG_MESSAGE, DASHBOARD_URL)[0]
    assert (message.title, message.body.count("event=")) == (expected_title, expected_link_count)
