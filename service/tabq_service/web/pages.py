"""Public routes for the dashboard's files and the API documentation. They return no agent data."""

from functools import cache
from pathlib import Path
from typing import Any

import flask_swagger_ui
from flask import Flask, Response, send_from_directory

from tabq_core.tasks import create_grid_world
from tabq_service.web.openapi import build_document
from tabq_service.web.routing import ROUTES

DASHBOARD_DIRECTORY = Path(__file__).parent.parent / "dashboard"
SWAGGER_UI_DIRECTORY = Path(flask_swagger_ui.__file__).parent / "dist"


def add_pages(app: Flask) -> None:
    """Registers the routes on `app`."""

    @app.get("/docs")
    @app.get("/docs/")
    def get_docs_page() -> Response:
        return send_from_directory(DASHBOARD_DIRECTORY, "docs/index.html")

    @app.get("/docs/<path:name>")
    def get_swagger_ui_file(name: str) -> Response:
        return send_from_directory(SWAGGER_UI_DIRECTORY, name)

    @app.get("/openapi.json")
    @cache
    def get_openapi_document() -> dict[str, Any]:
        return build_document(ROUTES)

    @app.get("/")
    @app.get("/dashboard/<path:name>")
    def get_dashboard_file(name: str = "index.html") -> Response:
        response = send_from_directory(DASHBOARD_DIRECTORY, name)
        response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
        return response

    @app.get("/dashboard/grid-world.json")
    def get_grid_world_task() -> dict[str, Any]:
        task = create_grid_world()
        pairs = list(task.transitions.items())  # a JSON key cannot be an array
        return vars(task) | {"transitions": pairs}
