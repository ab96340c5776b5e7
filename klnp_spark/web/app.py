"""The server's routes. Concepts and ids travel in queries and bodies, never in paths."""

from pathlib import Path
from typing import Annotated, Literal

from fastapi import Body, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, StrictBool
from starlette.concurrency import run_in_threadpool

from klnp_spark.errors import InputError, KlnpError
from klnp_spark.web import answers
from klnp_spark.web.answers import Json
from klnp_spark.web.propagation import Propagation
from klnp_spark.web.screen import Screen
from klnp_spark.web.studio import Studio

Kind = Literal["ranking", "unlabelled", "labelled", "yes", "no", "found"]


class Mark(BaseModel):
    id: str
    label: StrictBool | None
    expected: StrictBool | None = None  # if given, the label that this one may replace


def make_app(studio: Studio, propagation: Propagation, screen: Screen) -> FastAPI:
    app = FastAPI(openapi_url=None)  # its pages of documentation load from other hosts

    @app.exception_handler(KlnpError)
    def refuse(_: Request, error: KlnpError) -> Response:
        return JSONResponse({"error": str(error)}, 400 if isinstance(error, InputError) else 503)

    @app.exception_handler(RequestValidationError)
    def malformed(_: Request, error: RequestValidationError) -> Response:
        fault = error.errors()[0]
        return JSONResponse({"error": f"{fault['loc'][-1]}: {fault['msg']}."}, 400)

    @app.get("/api/archive")
    def archive() -> Json:
        return answers.archive(studio)

    @app.post("/api/batch")
    def batch(concept: str, skipped: list[str]) -> Json:
        return answers.batch(studio, concept, skipped)

    @app.post("/api/marks")
    def mark(concept: str, marks: list[Mark]) -> Json:
        """Answers only once the labels are in the log, with the labels as they then stand."""
        session = studio.session(concept)
        expected = {m.id: m.expected for m in marks if "expected" in m.model_fields_set}
        session.mark({m.id: m.label for m in marks}, expected)
        labels = session.labels
        return answers.counts(labels) | {"labels": [labels.get(m.id) for m in marks]}

    @app.get("/api/shots")
    def shots(
        concept: str, kind: Kind, text: str = "", start: Annotated[int, Query(ge=0)] = 0
    ) -> Json:
        return answers.listing(studio, concept, kind, text, start)

    @app.get("/api/reasons")
    def reasons(concept: str, id: str) -> Json:
        return answers.reasons(studio, concept, id)

    @app.post("/api/words")
    def words(concept: str, words: Annotated[str, Body(embed=True, max_length=500)]) -> None:
        studio.describe_in_words(concept, words)

    @app.post("/api/picture")
    async def add_picture(concept: str, request: Request) -> None:
        await run_in_threadpool(studio.add_picture, concept, await request.body())

    @app.delete("/api/picture")
    def drop_pictures(concept: str) -> None:
        studio.drop_pictures(concept)

    @app.get("/api/run")
    def progress() -> Json:
        return propagation.progress()

    @app.post("/api/run")
    def propagate() -> Json:
        """If the archive ranks only some concepts, those in use here join them."""
        labelled = studio.library.ledger.counts()
        if chosen := studio.manifest.settings["concepts"]:
            chosen = {*chosen, *(concept for concept in studio.hints if concept in labelled)}
            chosen = [name for name in chosen if name in labelled or studio.library.text_view]
        propagation.start(sorted(chosen))
        return propagation.progress()

    @app.get("/media/keyframe")
    def keyframe(id: str) -> Response:
        if not (jpeg := studio.library.catalogue.keyframe(id)):
            return JSONResponse({"error": f"The archive has no picture for the id {id!r}."}, 404)
        return Response(jpeg, 200, {"Cache-Control": "private, max-age=60"}, "image/jpeg")

    @app.get("/media/shot")
    def shot(id: str) -> Response:
        data, kind = screen.show(studio.library.catalogue, id)
        return Response(data, media_type=kind)

    app.mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True))
    return app
