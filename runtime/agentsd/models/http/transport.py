"""An httpx transport on aiohttp, which reads a streamed reply in a fraction of the CPU time of httpx's own."""

import contextlib
import ssl
from collections.abc import AsyncIterator, Iterator

import aiohttp
import httpx2
from yarl import URL

_KEEP_ALIVE_SECONDS = 5  # as httpx's: many servers close an idle connection then, and a request would meet that


class AiohttpTransport(httpx2.AsyncBaseTransport):
    """Moves bytes alone. Headers, redirects, cookies and decompression stay with the httpx client."""

    def __init__(self, ssl_context: ssl.SSLContext, max_connections: int) -> None:
        self._ssl_context = ssl_context
        self._max_connections = max_connections
        self._session: aiohttp.ClientSession | None = None  # It can only be made on the event loop.

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self._session = self._session or self._open()
        seconds = request.extensions.get("timeout", {})
        is_in_memory = isinstance(request.stream, httpx2.ByteStream)
        with _as_httpx_errors():
            response = await self._session.request(
                request.method,
                URL(str(request.url.copy_with(userinfo=b"") if request.url.userinfo else request.url), encoded=True),
                headers=[(name.decode(), value.decode()) for name, value in request.headers.raw],
                data=(await request.aread() or None) if is_in_memory else aiter(request.stream),  # type: ignore[arg-type]
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(sock_connect=seconds.get("connect"), sock_read=seconds.get("read")),
            )
        body = _Body(response)
        shortcut = {} if "Content-Encoding" in response.headers else {"read_packet": body.read_packet}
        return httpx2.Response(response.status, headers=response.raw_headers, stream=body, extensions=shortcut)

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    def _open(self) -> aiohttp.ClientSession:
        pool = aiohttp.TCPConnector(
            ssl=self._ssl_context, limit=self._max_connections, keepalive_timeout=_KEEP_ALIVE_SECONDS
        )
        return aiohttp.ClientSession(
            connector=pool, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False, max_field_size=65_536
        )


class _Body(httpx2.AsyncByteStream):
    """A response's bytes, as they arrive."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            while chunk := await self._response.content.readany():
                yield chunk

    async def read_packet(self) -> bytes:
        """The next bytes, past httpx's layers. Empty at the end and after an error, which iterating then raises."""
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError):
            return b""

    async def aclose(self) -> None:
        self._response.release()


@contextlib.contextmanager
def _as_httpx_errors() -> Iterator[None]:
    """Raises the errors that providers' packages know."""
    try:
        yield
    except aiohttp.ServerTimeoutError as error:
        raise httpx2.TimeoutException(str(error)) from None
    except aiohttp.ClientConnectorError as error:
        raise httpx2.ConnectError(str(error.os_error)) from None
    except aiohttp.ClientResponseError as error:  # Its own text has the URL, which may hold a key.
        raise httpx2.RemoteProtocolError(error.message) from None
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
        raise httpx2.NetworkError(str(error)) from None
