"""The Cases page: the open cases or, with the URL parameter `case`, one case."""

from monitor.storage.cases import find_case
from monitor.web.session import get_query_int
from monitor.web.site import get_database
from monitor.web.templating import render_notice
from monitor.web.views.data.page import render_welcome_if_empty
from monitor.web.views.review.cases import render_case, render_case_list
from monitor.web.views.review.queue import render_review_tabs

render_welcome_if_empty()
with get_database().read() as connection:
    render_review_tabs(connection, "cases")
    if (case_id := get_query_int("case")) is None:
        render_case_list(connection)
    elif case := find_case(connection, case_id):
        render_case(connection, case)
    else:
        text = f"There is no case {case_id}. An unchanged case is deleted when its verdict is withdrawn."
        render_notice(text, link=("cases", "See all cases"))
