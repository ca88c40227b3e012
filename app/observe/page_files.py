"""The status page's files: for each path, its content and its media type."""

from importlib.resources import files

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
PAGE_FILES = {
    "/" + file.name.removesuffix("index.html"): (file.read_bytes(), media_type)
    for file in (files("app.observe") / "page").iterdir()
    if (media_type := MEDIA_TYPES.get(file.name.rpartition(".")[2]))
}
