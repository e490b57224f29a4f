"""URL and capabilities parsing shared by WMS and WMTS."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote_plus, urlencode
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tiles import ground
from tiles.errors import TilesError, UnreadableError
from tiles.imagery import remote
from tiles.imagery.paths import get_host, get_suffix
from tiles.imagery.services.levels import MERCATOR

_OGC_PARAMETERS = {
    *("service", "request", "version", "layer", "layers", "style", "styles", "format", "crs"),
    *("srs", "bbox", "width", "height", "transparent", "tilematrixset", "tilematrix", "tilerow"),
    "tilecol",
}
_MERCATOR_ALIASES = ("900913", "102100", "102113", "3785")
# Formats with transparency come first, because they mark where the imagery ends.
_PREFERRED_FORMATS = ("image/vnd.jpeg-png", "image/jpgpng", "image/png", "image/webp", "image/jpeg")
_MAX_LISTED_LAYERS = 20


@dataclass(frozen=True)
class ServiceUrl:
    service_type: str  # WMS or WMTS
    base: str  # up to the query
    ogc_parameters: dict[str, str]  # OGC parameters, by lower-case name
    extra_parameters: tuple[str, ...]  # other parameters, such as an API key, verbatim

    @classmethod
    def parse(cls, user_input: str) -> "ServiceUrl":
        prefix, url = re.split("(?=https?://)", user_input, maxsplit=1, flags=re.I)
        if prefix:  # GDAL's form: WMTS:https://...,layer=ortho
            url, *options = re.split(",(?=(?:layer|tilematrixset|style)=)", url, flags=re.I)
            url = append_query(url, options)
        base, _, query = url.partition("?")
        pairs = {name.lower(): value for name, value in parse_qsl(query)}
        ogc_parameters = {name: value for name, value in pairs.items() if name in _OGC_PARAMETERS}
        extra_parameters = [
            part
            for part in query.split("&")
            if part and _get_parameter_name(part) not in _OGC_PARAMETERS
        ]
        hint = prefix or ogc_parameters.get("service") or ogc_parameters.get("request", "") + base
        service_type = "WMTS" if re.search("wmts|gettile", hint, re.I) else "WMS"
        return cls(service_type, base, ogc_parameters, tuple(extra_parameters))

    @property
    def host(self) -> str:
        return get_host(self.base)

    @property
    def is_document(self) -> bool:
        """True if the URL names a capabilities file, which specifies the tile endpoint."""
        return get_suffix(self.base) == ".xml"

    def build_request_url(self, url: str, parameters: Mapping[str, object]) -> str:
        """Return `url` with `parameters`. Credentials are added only if the host is the user's."""
        if not re.match("https?://", url, re.I):
            raise TilesError(f"{self.host} specifies no HTTP(S) URL for its tiles. Check the URL.")
        origin = re.match("[^/]*//[^/]*", self.base)
        assert origin
        extra_parameters = []
        if get_host(url) == self.host:
            url = re.sub("^[^/]*//[^/?]*", lambda _: origin[0], url)
            existing_names = set(map(_get_parameter_name, url.partition("?")[2].split("&")))
            extra_parameters = [
                part
                for part in self.extra_parameters
                if _get_parameter_name(part) not in existing_names
            ]
        return append_query(
            url, [urlencode(parameters, safe="{},:/", quote_via=quote), *extra_parameters]
        )

    def read_capabilities(self) -> Element:
        parameters = {"SERVICE": self.service_type, "REQUEST": "GetCapabilities"}
        parameters |= (
            {"VERSION": self.ogc_parameters["version"]} if "version" in self.ogc_parameters else {}
        )
        url = self.build_request_url(self.base, {} if self.is_document else parameters)
        content = remote.fetch_url(url, self.host).content
        with suppress(ElementTree.ParseError, ValueError, LookupError):
            if (root := ElementTree.fromstring(content)).tag.endswith("Capabilities"):
                return root
        raise UnreadableError(
            self.host,
            f"did not return {self.service_type} capabilities{parse_ogc_exception(content)}. Check "
            "the URL and its key.",
        )

    def select_layers(self, available: Sequence[str], parameter: str) -> list[str]:
        requested = self.ogc_parameters.get("layers") or self.ogc_parameters.get("layer")
        selected = requested.split(",") if requested else list(available)
        if set(selected) <= set(available) and (requested or len(available) == 1):
            return selected
        if not available:
            raise TilesError(f"{self.host} has no layers. Check the URL and its key.")
        problem = (
            "does not have the requested layer" if requested else f"has {len(available):,} layers"
        )
        names = ", ".join(available[:_MAX_LISTED_LAYERS]) + ", ..." * (
            len(available) > _MAX_LISTED_LAYERS
        )
        raise TilesError(
            f"{self.host} {problem}. Choose one in the URL's query, e.g. "
            f"{parameter}={available[0]}. Its layers: {names}."
        )

    def select_format(self, available: Sequence[str]) -> str:
        preferred = [name for name in _PREFERRED_FORMATS if name in available]
        return self.ogc_parameters.get("format") or [*preferred, *available, "image/png"][0]


def find_texts(element: Element, path: str) -> list[str]:
    """Return the text of each element at the tag path `path`, in any namespace."""
    return [(match.text or "").strip() for match in find_elements(element, path)]


def find_elements(element: Element, path: str) -> list[Element]:
    return element.findall(re.sub(r"(\w+)", r"{*}\1", path))


def get_href(element: Element) -> str:
    return next((value for name, value in element.items() if name.endswith("href")), "")


def resolve_crs(name: str) -> str | None:
    """Convert a service's CRS `name` to PROJ's syntax, or return None if it is not recognised."""
    if re.search("CRS:?84$", name):
        return "OGC:CRS84"
    if code := re.search(r"EPSG\b.*?(\d+)$", name, re.I):
        crs = MERCATOR if code[1] in _MERCATOR_ALIASES else f"EPSG:{code[1]}"
        with suppress(TilesError):
            ground.parse_crs(crs)
            return crs
    return None


def parse_ogc_exception(content: bytes) -> str:
    """Return " (code)" for an OGC exception, else "". Its text is omitted: it may hold a key."""
    code = re.search(rb"""Exception\s[^>]*?[cC]ode=["']([A-Za-z]{1,40})["']""", content[:4096])
    return f" ({code[1].decode()})" if code else ""


def append_query(url: str, parts: Sequence[str]) -> str:
    base, _, query = url.partition("?")
    query = "&".join(filter(None, [query.rstrip("&"), *parts]))
    return f"{base}?{query}" if query else base


def _get_parameter_name(part: str) -> str:
    return unquote_plus(part.partition("=")[0]).lower()
