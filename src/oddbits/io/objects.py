"""Listing, downloading and uploading of objects in S3, Google Cloud Storage and Azure."""

__lazy_modules__ = ["obstore.exceptions", "obstore.store"]

import glob
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, Literal

from obstore.exceptions import BaseError
from obstore.store import from_url

from oddbits.core.errors import OddbitsError, require_module
from oddbits.io.urls import OBJECT_SCHEMES, get_scheme

BLOCK_SIZE = 1 << 20
UPLOAD_CONCURRENCY = 4
MAX_RETRY_COUNT = 3
READ_TIMEOUT = timedelta(seconds=60)
_SECRET_VARIABLE = re.compile(r"(AWS|AZURE|GOOGLE)_\w*(KEY|KEY_ID|TOKEN|SECRET)")
_XML_ERROR = re.compile(r"<Code>(.*?)</Code>\s*<Message>(.*?)</Message>", re.DOTALL)

type Metadata = Any
"""The `path`, `size`, `last_modified` and `e_tag` of an object."""


class ObjectLocation:
    """An object, a prefix or a glob pattern in a bucket. The environment holds the credentials."""

    def __init__(self, url: str) -> None:
        scheme = get_scheme(url)
        if scheme not in OBJECT_SCHEMES:
            raise OddbitsError(
                f"a file is a local path or a URL that starts with s3://, gs:// or az://, "
                f"not with {scheme}://"
            )
        bucket, _, self.key = url.partition("://")[2].partition("/")
        if ":" in bucket or not bucket:
            raise OddbitsError(
                f"the URL must have the form {scheme}://BUCKET/KEY; credentials belong in "
                "environment variables such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
        require_module("obstore", "s3", f"{scheme}://")
        self.bucket_url = f"{scheme}://{bucket}"
        self.url = f"{self.bucket_url}/{self.key}"
        with self._translate_errors("open"):
            self._store = _open_store(self.bucket_url, frozenset(os.environ.items()))

    def find_object(self) -> Metadata | None:
        """Return the object whose key this is, if there is one."""
        with self._translate_errors("read"):
            try:
                return self._store.head(self.key) if self.key[-1:] not in ("", "/") else None
            except FileNotFoundError:
                return None

    def list_objects(self) -> tuple[Literal["file", "directory", "glob"], list[Metadata]]:
        """Return the object of this key, or else those below it, or else those that match it."""
        if metadata := self.find_object():
            return "file", [metadata]
        key = self.key.rstrip("/")
        if objects := self._list_prefix(key):
            return "directory", objects
        if (prefix := re.split(r"[^/]*[*?\[]", key)[0]) != key:
            pattern = re.compile(glob.translate(key, recursive=True, seps="/"))
            if objects := [o for o in self._list_prefix(prefix) if pattern.match(o["path"])]:
                return "glob", objects
        raise OddbitsError(f"{self.url} does not exist")

    def download_object(self, metadata: Metadata, path: Path) -> None:
        """Copy an object and its modification time to `path`, or raise if it is incomplete."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._translate_errors("read"), path.open("wb") as file:
            response = self._store.get(metadata["path"])
            expected_size = response.meta["size"]
            file.writelines(response.stream(BLOCK_SIZE))
        if (size := path.stat().st_size) != expected_size:
            raise OddbitsError(
                f"cannot read {self.bucket_url}/{metadata['path']}: received {size:,} of "
                f"{expected_size:,} bytes"
            )
        os.utime(path, (metadata["last_modified"].timestamp(),) * 2)

    @contextmanager
    def open_download(self) -> Iterator[Path | None]:
        """Yield a temporary copy of the object, or None if there is no such object."""
        with tempfile.TemporaryDirectory() as directory:
            if metadata := self.find_object():
                self.download_object(metadata, Path(directory, "object"))
            yield Path(directory, "object") if metadata else None

    @contextmanager
    def open_upload(self) -> Iterator[BinaryIO]:
        """Yield a temporary file that replaces the object if the block succeeds."""
        if self.key[-1:] in ("", "/"):
            raise OddbitsError(f"cannot write {self.url}: the URL must end with an object name")
        with tempfile.TemporaryDirectory() as directory:
            with (path := Path(directory, "object")).open("wb") as stream:
                yield stream
            with self._translate_errors("write"):
                self._store.put(self.key, path, max_concurrency=UPLOAD_CONCURRENCY)

    def _list_prefix(self, prefix: str) -> list[Metadata]:
        """Return the objects below `prefix`, except directory markers and hidden directories."""
        with self._translate_errors("list"):
            objects = self._store.list(prefix or None).collect()
        parents = {str(parent) for o in objects for parent in PurePosixPath(o["path"]).parents}
        return [
            item
            for item in objects
            if (
                item["size"] or (item["path"] not in parents and PurePosixPath(item["path"]).suffix)
            )
            and not re.search(r"(^|/)\.[^/]*/", item["path"].removeprefix(prefix))
        ]

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except OddbitsError:
            raise
        except (BaseError, OSError, ValueError) as error:
            # An error document may repeat the request's key id, token and signature.
            cause = str(error).partition("\n\nDebug source")[0]
            cause = ": ".join(m.groups()) if (m := _XML_ERROR.search(cause)) else cause
            cause = re.sub(r"(?<=://)[^/\s]*@|\?\S+=\S+|<.*", "", " ".join(cause.split()))
            for name, value in os.environ.items():
                if value and _SECRET_VARIABLE.fullmatch(name):
                    cause = cause.replace(value, "***")
            raise OddbitsError(f"cannot {action} {self.url}: {cause}") from None


@lru_cache(maxsize=8)
def _open_store(bucket_url: str, environment: frozenset[tuple[str, str]]) -> Any:
    """Return a client that keeps its connections and tokens until the `environment` changes."""
    return from_url(
        bucket_url,
        # Plain HTTP applies only to an endpoint that the user has set to `http://`. The default
        # limit on the duration of a request would limit the size of an object.
        client_options={"allow_http": True, "timeout": "24h", "read_timeout": READ_TIMEOUT},
        retry_config={"max_retries": MAX_RETRY_COUNT},
    )
