"""A FastAPI app, and a real server for it that notes each request."""

import asyncio
import contextlib
import socket
from typing import Annotated

import uvicorn
from fastapi import FastAPI, Form, Header, HTTPException, Query, Request, Response, UploadFile
from fastapi.responses import RedirectResponse, StreamingResponse
from pydantic import BaseModel

from support.waiting import until


class Item(BaseModel):
    sku: str
    parts: list["Item"] = []


class Order(BaseModel):
    items: list[Item]
    note: str | None = None


class Change(BaseModel):
    note: str | None = None
    rush: bool = False


def shop_app():
    app = FastAPI(generate_unique_id_function=lambda route: route.name)

    @app.get("/orders/{id}")
    async def order(id: str, tags: Annotated[list[str] | None, Query()] = None, full: bool = False):
        """Look up an order."""
        if id == "0":
            raise HTTPException(404, "no such order")
        return {"id": id, "tags": tags, "full": full}

    @app.post("/orders", status_code=201)
    async def create(order: Order, page_token: str = ""):
        return {"page_token": page_token, **order.model_dump(exclude_unset=True)}

    @app.patch("/orders/{id}")
    async def change(id: int, change: Change):
        return change.model_dump(exclude_unset=True)

    @app.put("/orders/{id}/tags")
    async def tag(id: int, tags: list[str]):
        return tags

    @app.delete("/orders/{id}", status_code=204)
    async def cancel(id: int):
        pass

    @app.post("/notes")
    async def note(text: Annotated[str, Form()]):
        return text

    @app.post("/photos")
    async def upload(photo: UploadFile):
        pass

    @app.post("/me")
    async def me(authorization: Annotated[str, Header()], response: Response):
        response.set_cookie("session", "of-someone")
        return f"you are {authorization}"

    async def odd(how: str, request: Request):
        async def endless():
            while True:
                yield "word " * 10_000
                await asyncio.sleep(0)

        while how == "slow" and not await request.is_disconnected():
            await asyncio.sleep(0.05)
        return {
            "endless": StreamingResponse(endless(), media_type="text/plain"),
            "pdf": Response(b"%PDF-\0\xff" * 100, media_type="application/pdf"),
            "busy": Response("later", 429, {"Retry-After": "30"}),
            "gateway": Response("", 504),
            "moved": RedirectResponse("/orders/7"),
            "circle": RedirectResponse("/odd/circle"),
            "away": RedirectResponse(request.query_params.get("to", "")),
        }.get(how)

    app.add_api_route("/odd/{how}", odd, methods=["GET", "POST"], include_in_schema=False)
    return app


class Api:
    def __init__(self, app, url):
        self.app, self.url, self.requests = app, url, []

    async def __call__(self, scope, receive, send):
        self.requests.append(Request(scope))
        await self.app(scope, receive, send)

    def headers(self, name):
        return [each.headers.get(name) for each in self.requests]


@contextlib.asynccontextmanager
async def serving():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        api = Api(shop_app(), f"http://127.0.0.1:{listener.getsockname()[1]}")
        server = uvicorn.Server(uvicorn.Config(api, lifespan="off", log_config=None, ws="none"))
        server.capture_signals = contextlib.nullcontext
        task = asyncio.create_task(server.serve([listener]))
        await until(lambda: server.started)
        try:
            yield api
        finally:
            server.should_exit = True
            await task
