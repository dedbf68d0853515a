"""Answers that are files."""

from collections.abc import Mapping

from fastapi import Response

from server_app.web.guards import OF_DOCUMENTS
from unlearning.io.archives import zipped


def attachment(name: str, content: str | bytes, media_type: str) -> Response:
    """`name` must hold nothing that a user wrote."""
    headers = {"content-disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type=media_type)


def archive(name: str, files: Mapping[str, str | bytes]) -> Response:
    return attachment(name, zipped(files), "application/zip")


def document_page(html: str) -> Response:
    """A letter or a report, which brings its own styles and runs nothing."""
    return Response(html, headers={"content-security-policy": OF_DOCUMENTS}, media_type="text/html")
