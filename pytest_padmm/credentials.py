"""Keep the credentials in URLs out of what is written or printed."""

import re

_URL = re.compile(r"\b[a-zA-Z][a-zA-Z0-9+.-]{0,20}://[^\s'\"<>]+")
# Some package hosts take a token as a folder of the path.
_TOKEN_FOLDER = re.compile(r"(?<=/)[^/]*[A-Za-z0-9]{16}[^/]*(?=/)")
_HOSTS_WITH_PLAIN_PATHS = ("files.pythonhosted.org", "github.com", "gitlab.com", "huggingface.co")
_USER = re.compile(r"(?<=://)(?:[^/?#]*@|[^/?#:\[]*:(?!\d*(?:[/?#]|$))[^@]*@)")


def public_url(url: str) -> str:
    """Drop the URL's user, password, query and fragment, and mask a token in its path."""
    address = re.split("[?#]", _USER.sub("", url, count=1), maxsplit=1)[0]
    scheme, _, rest = address.partition("://")
    host, slash, path = rest.partition("/")
    if scheme != "file" and host not in _HOSTS_WITH_PLAIN_PATHS:
        path = _TOKEN_FOLDER.sub("TOKEN", slash + path).removeprefix("/")
    return f"{scheme}://{host}{slash}{path}"


def without_credentials(text: str) -> str:
    """Replace each URL in the text by its public form."""
    return _URL.sub(lambda found: public_url(found[0]), text)
