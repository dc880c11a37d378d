"""XMP packets as editable documents. Properties that are not edited keep their form."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.dom import expatbuilder
from xml.dom.minidom import Attr, Element
from xml.parsers.expat import ExpatError

NAMESPACES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "dc": "http://purl.org/dc/elements/1.1/",
    "dcterms": "http://purl.org/dc/terms/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "restorer": "urn:restorer:xmp:1.0/",
    "stEvt": "http://ns.adobe.com/xap/1.0/sType/ResourceEvent#",
    "stRef": "http://ns.adobe.com/xap/1.0/sType/ResourceRef#",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
    "xmpGImg": "http://ns.adobe.com/xap/1.0/g/img/",
    "xmpMM": "http://ns.adobe.com/xap/1.0/mm/",
    "xmpNote": "http://ns.adobe.com/xmp/note/",
}
_HEADER = '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?>'
_TRAILER = '<?xpacket end="w"?>'
_EMPTY_ROOT = (
    f'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{NAMESPACES["rdf"]}"/></x:xmpmeta>'
)
_ROOT = re.compile(r"<((?:[\w.-]{1,64}:)?(?:xmpmeta|xapmeta|RDF))[\s/>]")
_INVALID_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_BARE_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[0-9a-fA-F]+);)")
_MAX_DEPTH = 100
Property = Element | Attr
Value = str | Mapping[str, "Value"]  # text, or a structure of qualified names


def decode_text(data: bytes) -> str:
    """Decode text from a field with no declared encoding: UTF-8 if valid, else Windows-1252."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", "replace")


def _iter_children(parent: Any) -> Iterator[Element]:
    return (child for child in parent.childNodes if isinstance(child, Element))


def _iter_members(parent: Element) -> Iterator[Property]:
    """Yield the attributes and child elements of `parent`, without namespace declarations."""
    yield from (each for each in parent.attributes.values() if not each.name.startswith("xmlns"))
    yield from _iter_children(parent)


def _get_scope(node: Any) -> dict[str, str]:
    """Return the namespace declarations in effect at the element `node`, by attribute name."""
    scope: dict[str, str] = {}
    while isinstance(node, Element):
        scope = {key: uri for key, uri in node.attributes.items() if key[:5] == "xmlns"} | scope
        node = node.parentNode
    return scope


def _get_local_name(node: Property) -> str:
    return str(node.nodeName).rpartition(":")[2]


def _resolve_prefix(element: Any, prefix: str) -> str | None:
    key = f"xmlns:{prefix}" if prefix else "xmlns"
    while isinstance(element, Element):
        if element.hasAttribute(key):
            return element.getAttribute(key)
        element = element.parentNode
    return None


def get_namespace(node: Property) -> str:
    prefix = str(node.nodeName).rpartition(":")[0]
    uri = _resolve_prefix(node.ownerElement if isinstance(node, Attr) else node, prefix)
    return uri or NAMESPACES.get(prefix, "")  # some writers omit the declaration


def _has_name(node: Property, name: str) -> bool:
    prefix, local_name = name.split(":")
    return _get_local_name(node) == local_name and get_namespace(node) == NAMESPACES[prefix]


def get_text(node: Property) -> str:
    if isinstance(node, Attr):
        return node.value
    return "".join(child.nodeValue or "" for child in node.childNodes).strip()


def remove_property(node: Property) -> None:
    if isinstance(node, Element) and node.parentNode:
        node.parentNode.removeChild(node)
    elif isinstance(node, Attr) and node.ownerElement:
        node.ownerElement.removeAttribute(node.name)


def _parse_root(data: bytes) -> Element:
    """Parse the root element, tolerating what real writers get wrong. Raises ValueError.

    Everything before the root is skipped, so a DTD never defines entities.
    """
    if b"<\0?\0x\0" in data[:16] or b"<\0x\0:\0" in data[:16]:
        is_big_endian = data.startswith((b"\0", b"\xfe\xff"))
        text = data.decode("utf-16-be" if is_big_endian else "utf-16-le", "replace")
    else:
        text = decode_text(data)
    if not (start := _ROOT.search(text)):
        raise ValueError("no rdf:RDF element")
    end = text.find(">", max(text.rfind(f"</{start[1]}"), start.start())) + 1
    text = _INVALID_CHARACTERS.sub("", text[start.start() : end])
    try:
        try:
            document = expatbuilder.parseString(text, namespaces=False)
        except ExpatError:
            document = expatbuilder.parseString(_BARE_AMPERSAND.sub("&amp;", text), False)
    except ExpatError as error:
        raise ValueError(str(error)) from error
    level = [root := next(_iter_children(document))]
    for _ in range(_MAX_DEPTH):
        if not (level := [child for parent in level for child in _iter_children(parent)]):
            return root
    raise ValueError(f"elements nest deeper than {_MAX_DEPTH} levels")


class XmpPacket:
    """Names are qualified with the prefixes of NAMESPACES, whichever ones the packet uses."""

    def __init__(self, data: bytes | None = None) -> None:
        """Raises ValueError if `data` is neither empty nor XMP."""
        self._root = _parse_root(data if data and data.strip(b"\0 \r\n") else _EMPTY_ROOT.encode())
        self._document: Any = self._root.ownerDocument
        candidates = [self._root, *_iter_children(self._root)]
        if not (matches := [each for each in candidates if _has_name(each, "rdf:RDF")]):
            raise ValueError("no rdf:RDF element")
        self._rdf = matches[0]
        self._description: Element | None = None

    def list_properties(self) -> list[Property]:
        members = (each for parent in _iter_children(self._rdf) for each in _iter_members(parent))
        return [each for each in members if _get_local_name(each) != "about"]

    def find(self, name: str) -> list[Property]:
        return [each for each in self.list_properties() if _has_name(each, name)]

    def find_nested(self, name: str, field_name: str) -> list[Property]:
        """Return every `field_name` at any depth inside the property `name`."""
        roots = [each for each in self.find(name) if isinstance(each, Element)]
        parents = [each for root in roots for each in (root, *root.getElementsByTagName("*"))]
        members = (each for parent in parents for each in _iter_members(parent))
        return [each for each in members if _has_name(each, field_name)]

    def get(self, name: str) -> str | None:
        return next(map(get_text, self.find(name)), None)

    def remove(self, *names: str) -> None:
        local_names = {name.partition(":")[2] for name in names}
        for node in self.list_properties():
            if _get_local_name(node) in local_names and any(_has_name(node, n) for n in names):
                remove_property(node)

    def set(self, name: str, value: Value) -> None:
        self.remove(name)
        self._append(self._get_description(), name, value)

    def update(self, name: str, value: str) -> None:
        """Replace the property `name` if the packet has it."""
        if self.get(name) not in (None, value):
            self.set(name, value)

    def set_text(self, node: Property, text: str) -> None:
        if isinstance(node, Attr):
            node.value = text
        else:
            node.childNodes.clear()
            node.appendChild(self._document.createTextNode(_INVALID_CHARACTERS.sub("", text)))

    def append_item(self, name: str, value: Value, array_type: str = "Seq") -> None:
        """Append `value` to the array `name`, which is created if necessary."""
        arrays = [child for parent in self.find(name) for child in _iter_children(parent)]
        if not (arrays and arrays[0].tagName.endswith(("Seq", "Bag", "Alt"))):
            self.remove(name)
            parent = self._append(self._get_description(), name, None)
            arrays = [self._append(parent, f"rdf:{array_type}", None)]
        item = self._append(arrays[0], "rdf:li", value)
        if array_type == "Alt":
            item.setAttribute("xml:lang", "x-default")

    def serialize(self, with_wrapper: bool = True) -> bytes:
        text = self._root.toxml()
        return (f"{_HEADER}\n{text}\n{_TRAILER}" if with_wrapper else text).encode()

    def merge(self, other: "XmpPacket") -> None:
        """Move the properties of `other` that this packet lacks into it."""
        existing = {(get_namespace(each), _get_local_name(each)) for each in self.list_properties()}
        nodes = other.list_properties()
        self._adopt([n for n in nodes if (get_namespace(n), _get_local_name(n)) not in existing])

    def split(self, max_size: int) -> tuple[bytes, bytes, bytes]:
        """Return JPEG's standard packet of at most `max_size` bytes, its extension, and the GUID.

        The largest properties move to the extension, which is empty if everything fits.
        """
        if len(standard := self.serialize()) <= max_size:
            return standard, b"", b""
        sizes = {
            node: len((node.toxml() if isinstance(node, Element) else node.value).encode())
            for node in self.list_properties()
        }
        self.set("xmpNote:HasExtendedXMP", "0" * 32)
        extension, remaining = XmpPacket(), sorted(sizes, key=lambda node: sizes[node])
        while (excess := len(self.serialize()) - max_size) > 0 and remaining:
            moved = []
            while excess > 0 and remaining:
                moved.append(remaining.pop())
                excess -= sizes[moved[-1]]
            extension._adopt(moved)
        pointer_packet = XmpPacket() if excess > 0 else self  # only white space is left
        extended = extension.serialize(with_wrapper=False)
        guid = hashlib.md5(extended, usedforsecurity=False).hexdigest().upper()
        pointer_packet.set("xmpNote:HasExtendedXMP", guid)
        return pointer_packet.serialize(), extended, guid.encode()

    def _add_description(self) -> Element:
        """All descriptions of a packet must have the same rdf:about."""
        members = (each for parent in _iter_children(self._rdf) for each in _iter_members(parent))
        about = next((get_text(each) for each in members if _get_local_name(each) == "about"), "")
        prefix = self._rdf.tagName.removesuffix("RDF")
        description: Element = self._document.createElement(f"{prefix}Description")
        description.setAttribute(f"{prefix}about", about)
        return self._rdf.appendChild(description)

    def _get_description(self) -> Element:
        self._description = self._description or self._add_description()
        return self._description

    def _adopt(self, nodes: list[Property]) -> None:
        """Move `nodes` here from another packet, with the namespaces in their scope."""
        descriptions: dict[Any, Element] = {}
        inherited = _get_scope(self._rdf)
        for node in nodes:
            parent = node.ownerElement if isinstance(node, Attr) else node.parentNode
            if parent not in descriptions:
                descriptions[parent] = self._add_description()
                for key, uri in _get_scope(parent).items():
                    if inherited.get(key) != uri:
                        descriptions[parent].setAttribute(key, uri)
            if isinstance(node, Attr):
                descriptions[parent].setAttribute(node.name, node.value)
                remove_property(node)
            else:
                descriptions[parent].appendChild(node)

    def _qualify(self, parent: Element, name: str) -> str:
        """Return `name` with a prefix that is declared at `parent`.

        Declarations go on the description: ImageMagick cannot parse one inside an array.
        """
        prefix, local_name = name.split(":")
        uri = NAMESPACES[prefix]
        while (declared_uri := _resolve_prefix(parent, prefix)) not in (None, uri):
            prefix += "_"
        if declared_uri is None:
            description: Any = parent
            while description.parentNode is not self._rdf:
                description = description.parentNode
            description.setAttribute(f"xmlns:{prefix}", uri)
        return f"{prefix}:{local_name}"

    def _append(self, parent: Element, name: str, value: Value | None) -> Element:
        element: Element = self._document.createElement(self._qualify(parent, name))
        parent.appendChild(element)
        if isinstance(value, str):
            self.set_text(element, value)
        elif value is not None:
            element.setAttribute(self._qualify(parent, "rdf:parseType"), "Resource")
            for field_name, field_value in value.items():
                self._append(element, field_name, field_value)
        return element
