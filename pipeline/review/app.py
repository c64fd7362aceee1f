"""The Flask application of the review page."""

import mimetypes
from collections.abc import Sequence

from flask import Blueprint, Flask, Response
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from mfpipe.pipeline.base.errors import InputError, MfpipeError
from mfpipe.pipeline.base.records import RANKS
from mfpipe.pipeline.report.page import REPORT_FILE
from mfpipe.pipeline.review.authentication import Authenticator
from mfpipe.pipeline.review.background_writer import BackgroundWriter
from mfpipe.pipeline.review.routes.actions import create_action_routes
from mfpipe.pipeline.review.routes.frames import create_frame_routes
from mfpipe.pipeline.review.routes.queue import create_queue_routes
from mfpipe.pipeline.review.routes.taxa import create_taxon_routes
from mfpipe.pipeline.review.routes.tracks import create_track_routes
from mfpipe.pipeline.review.serializers import Json
from mfpipe.pipeline.review.session import Session
from mfpipe.pipeline.review.top_predictions import Predictor
from mfpipe.pipeline.store.corrections import ConflictError

_MAX_REQUEST_BYTES = 32_000_000
_REPORT_POLICY = "sandbox allow-scripts; default-src data: 'unsafe-inline'; frame-ancestors 'none'"

# The Windows registry may say text/plain, which browsers refuse.
mimetypes.add_type("text/javascript", ".js")


def create_app(
    session: Session, writers: Sequence[BackgroundWriter], predictor: Predictor, authenticator: Authenticator
) -> Flask:
    app = Flask(__name__, static_url_path=f"/{authenticator.token}/static")
    app.config["MAX_CONTENT_LENGTH"] = _MAX_REQUEST_BYTES
    authenticator.protect_app(app)
    for routes in (
        _create_page_routes(app, session),
        create_queue_routes(session),
        create_frame_routes(session, predictor),
        create_track_routes(session, predictor),
        create_taxon_routes(session),
        create_action_routes(session, writers),
    ):
        app.register_blueprint(routes, url_prefix=f"/{authenticator.token}")
    for error_type in (HTTPException, MfpipeError, ValidationError, OSError):
        app.register_error_handler(error_type, _create_error_response)
    return app


def _create_error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return Response(error.description, error.code, mimetype="text/plain")
    return Response(
        str(error),
        409 if isinstance(error, InputError | ConflictError | OSError) else 400,
        mimetype="text/plain",
    )


def _create_page_routes(app: Flask, session: Session) -> Blueprint:
    routes, report_path = Blueprint("pages", __name__), session.get_results().run / REPORT_FILE

    @routes.get("/")
    def get_index_page() -> Response:
        return app.send_static_file("index.html")

    @routes.get("/report")
    def get_report() -> Response:
        if report_path.is_symlink():
            raise InputError(report_path, "is a link, which may lead out of the run")
        return Response(report_path.read_bytes(), headers={"Content-Security-Policy": _REPORT_POLICY})

    @routes.get("/run")
    def get_run() -> Json:
        context = session.last_index.results.context
        return {
            "title": context.run_directory.resolve().name,
            "reviewer": session.reviewer,
            "has_recognizer": context.setup.recognizer_info is not None,
            "ranks": RANKS,
            "deployments": [
                deployment.name
                for deployment in context.deployments
                if any(source in context.row_counts for source in deployment.sources)
            ],
        }

    return routes
