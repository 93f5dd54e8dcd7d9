"""The dashboard as an ASGI app."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from bayesarms.core import require
from bayesarms.experiments import templates

if TYPE_CHECKING:
    from sqlalchemy import URL
    from starlette.applications import Starlette

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'self'; base-uri 'none'",
    "Cache-Control": "no-store",
}


def dashboard(
    url: "str | URL", *, hosts: Iterable[str] = ("127.0.0.1", "localhost")
) -> "Starlette":
    """A read-only dashboard of a database's bandits, to mount at any path behind your own login.

    Args:
        url: The database. A role that can only read is enough.
        hosts: The names under which it is served, such as "admin.example.com". A request with
            another Host header is refused, so that no other site's page can read it.

    Returns:
        An ASGI app.

    Raises:
        ImportError: Without the dashboard extra.

    Examples:
        >>> from fastapi import FastAPI
        >>> app = FastAPI()
        >>> app.mount("/bandits", dashboard("sqlite:///bandits.db", hosts=["admin.example.com"]))
    """
    require("starlette", "dashboard")
    from starlette.applications import Starlette
    from starlette.middleware.trustedhost import TrustedHostMiddleware
    from starlette.requests import Request
    from starlette.responses import HTMLResponse

    from bayesarms.console._pages import bandit_page, statuses

    def render(template: str, code: int = 200, **values: Any) -> HTMLResponse:
        text = templates("bayesarms.console").get_template(template).render(values)
        return HTMLResponse(text.encode("utf-8", "backslashreplace"), code, HEADERS)

    # A name may hold slashes and dots, so it goes in the query. Links then work under any mount.
    def page(request: Request) -> HTMLResponse:
        name, control = map(request.query_params.get, ("bandit", "control"))
        try:
            if name is None:
                return render("bandits.html", statuses=statuses(url))
            return render("bandit.html", name=name, **bandit_page(url, name, control))
        except (ValueError, OSError) as error:
            return render("error.html", 503 if isinstance(error, OSError) else 404, error=error)

    app = Starlette()
    app.add_route("/", page)
    allowed = [hosts] if isinstance(hosts, str) else list(hosts)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=allowed, www_redirect=False)
    return app
