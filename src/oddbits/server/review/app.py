"""The routes of the review page. None takes a path, so no file can be requested."""

import secrets
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Annotated, Any, Self

from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from oddbits.core.options import ReadOptions
from oddbits.io.feedback import FeedbackFile, Label
from oddbits.pipeline import FittedDetector
from oddbits.report.page import load_template
from oddbits.server.gate import Gate
from oddbits.server.review.cards import PLOT_HEIGHT, PLOT_WIDTH, build_cards
from oddbits.server.review.flags import FlagList, score_with_previews
from oddbits.server.review.refit import Refit
from oddbits.server.settings import Settings

PAGE_LENGTH = 20
CONTENT_POLICY = (
    "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'self'; "
    "connect-src 'self'"
)
HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
LABEL_CODES = {"real": "r", "fine": "f", None: "-"}

type Index = Annotated[int, Query(ge=0)]


@dataclass(frozen=True)
class Review:
    """Everything that the page shows or modifies."""

    fitted: FittedDetector
    data_name: str
    flag_list: FlagList
    feedback: FeedbackFile
    refit: Refit | None = None
    session: str = field(default_factory=lambda: secrets.token_hex(8))
    """A part of every URL. After a restart, the indices of an open page can name other flags."""

    @classmethod
    def from_data(
        cls, fitted: FittedDetector, data: Any, options: ReadOptions, alpha: float, **fields: Any
    ) -> Self:
        """Score `data`, which must not be a pipe. `fields` are the other fields of the class."""
        result = score_with_previews(fitted, data, options, alpha)
        return cls(fitted, flag_list=FlagList.from_result(fitted, data, options, result), **fields)

    def encode_labels(self) -> str:
        """Return one character of `LABEL_CODES` for each flag."""
        labels = map(self.feedback.get_label, self.flag_list.samples)
        return "".join(map(LABEL_CODES.__getitem__, labels))


def create_app(review: Review, settings: Settings) -> FastAPI:
    """Return the ASGI application. Its routes run one at a time, in the event loop."""
    app, flag_list = FastAPI(openapi_url=None), review.flag_list
    app.add_middleware(Gate, settings=settings)
    script = files("oddbits.report").joinpath("templates/review.js").read_bytes()
    prefix = f"/session/{review.session}"

    def render_template(name: str, **values: Any) -> Response:
        return HTMLResponse(load_template(name).render(review=review, **values), headers=HEADERS)

    def create_response(**values: Any) -> Response:
        return JSONResponse({"labels": review.encode_labels(), **values}, headers=HEADERS)

    def validate_range(start: int, stop: int) -> None:
        if not start < stop <= len(flag_list.flags):
            raise HTTPException(422, f"start < stop <= {len(flag_list.flags)} must hold")

    @app.exception_handler(OSError)
    async def report_write_error(_: Request, error: OSError) -> Response:
        return JSONResponse({"detail": f"Cannot write {review.feedback.path}: {error}"}, 500)

    @app.get("/")
    async def get_page() -> Response:
        result = flag_list.result
        return render_template(
            "review.html",
            prefix=prefix,
            content_policy=CONTENT_POLICY,
            page_length=PAGE_LENGTH,
            unreadable=result[result.status == "error"],
        )

    @app.get("/review.js")
    async def get_script() -> Response:
        return Response(script, headers=HEADERS, media_type="text/javascript")

    @app.get(f"{prefix}/labels")
    async def get_labels() -> Response:
        return create_response()

    @app.get(f"{prefix}/cards")
    async def get_cards(start: Index, stop: Index) -> Response:
        validate_range(start, stop)
        flags = flag_list.flags[start : min(stop, start + PAGE_LENGTH)]
        layout, cards = build_cards(flag_list.result, flags, review.fitted.kind)
        size = PLOT_WIDTH, PLOT_HEIGHT
        return render_template(
            "review-cards.html", layout=layout, cards=cards, start=start, plot_size=size
        )

    @app.post(f"{prefix}/marks")
    async def add_marks(start: Index, stop: Index, label: Label) -> Response:
        """Mark the unmarked flags of a range, or all of them if none is unmarked."""
        validate_range(start, stop)
        samples = flag_list.samples[start:stop]
        samples = [x for x in samples if not review.feedback.get_label(x)] or samples
        review.feedback.add_marks(samples, label)
        return create_response(count=len(samples))

    @app.post(f"{prefix}/undo")
    async def undo_marks() -> Response:
        return create_response(count=len(review.feedback.undo_last_action()))

    if refit := review.refit:

        @app.api_route(f"{prefix}/refit", methods=["GET", "POST"])
        async def run_refit(request: Request) -> Response:
            if request.method == "POST":
                if not review.feedback.get_marks():
                    raise HTTPException(409, "Mark at least one flag before you refit.")
                refit.start()
            return render_template("review-refit.html", refit=refit, state=refit.state)

    return app
