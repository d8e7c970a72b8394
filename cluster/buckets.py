"""Opening a bucket by its URI, and telling what its errors mean."""

import re
from urllib.parse import parse_qsl

from pyarrow import fs

from cluster.errors import StorageError

_DEFAULTS = {
    # One request for a small file, where a multipart upload takes three.
    "s3": {"allow_delayed_open": "true"},
    # Google's client would otherwise retry in silence for a quarter of an hour.
    "gs": {"retry_limit_seconds": "20"},
    "gcs": {"retry_limit_seconds": "20"},
}
_SECRET_OPTION = re.compile("key|secret|token|password|signature|credential", re.IGNORECASE)

NO_BUCKET = "the bucket does not exist"
_LASTING = {
    "NO_SUCH_BUCKET|NoSuchBucket|bucket does not exist": NO_BUCKET,
    "INVALID_ACCESS_KEY_ID|InvalidAccessKeyId|SIGNATURE_DOES_NOT_MATCH|SignatureDoesNotMatch|ExpiredToken"
    "|InvalidToken|UNAUTHENTICATED|OAuth2": "the credentials are missing, wrong or expired",
    "ACCESS_DENIED|AccessDenied|PERMISSION_DENIED|HTTP status 403": (
        "access is denied: the credentials are wrong, or lack the right to do this there"
    ),
    "HTTP status 301|PermanentRedirect|AuthorizationHeaderMalformed": (
        "the bucket is in another region; name it with ?region=..."
    ),
}


def check_uri(uri: str) -> None:
    """Refuse a URI that names no bucket, or that holds keys: any other is safe to print."""
    scheme, rest = uri.split("://", 1)
    # A secret key may hold a slash, so a URL parser cannot be trusted to find it.
    if re.match(r"[^/?]*:[^?]*@", rest) or any(map(_SECRET_OPTION.search, _options(uri))):
        raise StorageError(
            f"the {scheme}:// URI holds credentials, which would end up in logs; give them in the "
            "environment (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or GOOGLE_APPLICATION_CREDENTIALS)"
        )
    if scheme not in _DEFAULTS:
        raise StorageError(f"cannot open {scheme}:// locations; give a folder, or an s3:// or gs:// URI")
    if not re.match(r"[^/?]", rest):
        raise StorageError(f"{uri} names no bucket")


def open_bucket(uri: str) -> tuple[fs.FileSystem, str]:
    """The filesystem, and the root's path in it."""
    check_uri(uri)
    complete = uri
    for name, value in _DEFAULTS[uri.partition(":")[0]].items():
        if name not in _options(uri):
            complete += f"{'&' if '?' in complete else '?'}{name}={value}"
    try:
        filesystem, root = fs.FileSystem.from_uri(complete.replace(" ", "%20"))
    except (OSError, ValueError) as error:
        raise StorageError(f"cannot open {uri}: {lasting_cause(error) or error}") from error
    return filesystem, root.rstrip("/")


def lasting_cause(error: Exception) -> str | None:
    """Why trying again is no use, or None for an error that may pass."""
    return next((cause for signs, cause in _LASTING.items() if re.search(signs, str(error))), None)


def _options(uri: str) -> dict[str, str]:
    return dict(parse_qsl(uri.partition("?")[2], keep_blank_values=True))
