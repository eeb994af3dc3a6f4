"""The dashboard and the API's reference: static files, which call the public routes as any client does."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from shardfit.errors import NotFoundError, quoted

router = APIRouter(include_in_schema=False)

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}  # Windows' own list may be wrong
_FOLDER = Path(__file__).with_name("static")
_FILES = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA_TYPES}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


@router.get("/")
async def get_dashboard() -> FileResponse:
    return await get_static("index.html")


@router.get("/docs")
async def get_docs() -> FileResponse:
    return await get_static("docs.html")


@router.get("/static/{name:path}")
async def get_static(name: str) -> FileResponse:
    if name not in _FILES:
        raise NotFoundError(f"no such file as {quoted(name)}")
    return FileResponse(_FILES[name], headers=_HEADERS, media_type=_MEDIA_TYPES[_FILES[name].suffix])
