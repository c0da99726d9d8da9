import pytest
from jinja2 import UndefinedError

from monitor.web import templating
from monitor.web.templating import render_macro, render_notice


@pytest.fixture
def rendered_html(monkeypatch):
    elements = []
    monkeypatch.setattr(templating.st, "html", elements.append)
    monkeypatch.setattr(templating.st, "session_state", {})
    return elements


def test_escapes_macro_arguments(rendered_html):
    render_notice("<b>Pump</b>", link=('"x', "<i>"))
    assert '&lt;b&gt;Pump&lt;/b&gt; <a href="&#34;x">&lt;i&gt;</a>' in rendered_html[0]


def test_missing_macro_argument_raises(rendered_html):
    with pytest.raises(UndefinedError, match="text"):
        render_macro("components", "notice", level="info", link=None)
