"""The child that calls Apprise. It answers with a line of JSON: what went wrong, or "".

Apprise's errors and log may quote the URL. They are searched for known signs, and never passed on.
"""

from __future__ import annotations

import json
import logging
import re
import sys

import apprise
from apprise.plugins.email import NotifyEmail

from agent import NAME

CONNECT_SECONDS, ANSWER_SECONDS = 10, 30  # to give up on a slow answer would post a message twice
UNKNOWN_URL = (
    "Apprise does not know the URL in `url_file`. Paste the webhook's URL of Teams, Slack or "
    "Google Chat as it is. For Mattermost write mmosts://HOST/TOKEN. Apprise's manual has the rest."
)
SIGNS = {
    r"ProxyError": "The `proxy` cannot be reached, or does not let the node through.",
    r"CERTIFICATE_VERIFY_FAILED": (
        "The service shows a certificate that is not trusted, or is for another name. Name its "
        "authority's certificate in `authority`."
    ),
    r"SSLError": "The service does not agree on TLS. Check the URL's scheme and port.",
    r"error=(3\d\d)": (
        "The service redirects (HTTP {}), which is not followed. Put its final URL in `url_file`."
    ),
    r"error=(4(?!08|29)\d\d)": "The service refuses the message (HTTP {}). Check `url_file`.",
    r"error=(\d\d\d)": "The service cannot take the message now (HTTP {}).",
    r"Max retries exceeded|timed out|Connection aborted": (
        "The service cannot be reached. Check the URL's host, and whether the node needs a `proxy`."
    ),
}


def problem_with(request: dict[str, str]) -> str:
    """Without a `title`, the URL is only looked at."""
    # By default a message makes each reader's browser fetch a logo from GitHub.
    asset = apprise.AppriseAsset(
        app_id=NAME, app_desc=NAME, app_url="", image_url_mask="", image_url_logo=""
    )
    service = apprise.Apprise.instantiate(request["url"], asset)
    if service is None:
        return UNKNOWN_URL
    if isinstance(service, NotifyEmail):  # it would guess a server from the address
        return "The URL in `url_file` is for e-mail. Use a [notify.email.NAME] for that."
    if len(service) > 1:  # the failure of one would make the others hear a message again
        return "The URL in `url_file` names several rooms. Give each a [notify.chat.NAME]."
    if "title" not in request:
        return ""
    service.verify_certificate = True
    service.redirects = False
    service.socket_connect_timeout = CONNECT_SECONDS
    service.socket_read_timeout = ANSWER_SECONDS
    form = apprise.NotifyFormat.MARKDOWN
    if service.resolve_format(form) != form:
        form = apprise.NotifyFormat.TEXT
    with apprise.LogCapture(level=logging.DEBUG) as log:  # type: ignore[no-untyped-call]
        body = request[form.value]
        if apprise.Apprise(service, asset).notify(body, request["title"], body_format=form):
            return ""
        return cause_in(log.getvalue())


def cause_in(log: str) -> str:
    for sign, cause in SIGNS.items():
        if found := re.search(sign, log):
            return cause.format(*found.groups())
    return "The service has not taken the message. Check `url_file`."


if __name__ == "__main__":
    print(json.dumps(problem_with(json.load(sys.stdin))))
