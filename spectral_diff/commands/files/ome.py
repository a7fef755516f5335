"""The XML that describes an OME-TIFF."""

from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

KEY = "OME metadata"
_MICRONS = {
    **dict.fromkeys(("µm", "μm", "um", "micron", "microns", r"\u00B5m"), 1.0),
    **{"pm": 1e-6, "Å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6},
}
_TYPES = {"float32": "float", "float64": "double"}


def microns(size: float, unit: str) -> float:
    """0 for a unit that is not a known length. ImageJ's names are known too."""
    return size * _MICRONS.get(unit, 0.0)


class Description(NamedTuple):
    """A file's XML, the place of one image in it, and that image's axes."""

    xml: str
    place: int
    axes: str

    def _pixels(self, root: ElementTree.Element) -> ElementTree.Element:
        return root.findall("{*}Image/{*}Pixels")[self.place]

    def pixel_size(self) -> dict[str, float]:
        given = self._pixels(ElementTree.fromstring(self.xml)).get
        return {
            x: microns(float(given(f"PhysicalSize{x}", 0)), given(f"PhysicalSize{x}Unit", "µm"))
            for x in "ZYX"
        }

    def of_copy(self, dtype: np.dtype) -> bytes:
        """For a file that holds this image alone, in this type, with its planes in order."""
        root = ElementTree.fromstring(self.xml)
        pixels = self._pixels(root)
        for image in root.findall("{*}Image"):
            if pixels not in list(image):
                root.remove(image)
        root.attrib.pop("UUID", None)
        pixels.attrib.pop("SignificantBits", None)
        pixels.attrib.pop("BigEndian", None)
        pixels.set("Type", _TYPES.get(dtype.name, dtype.name))
        first, *others = pixels.findall("{*}TiffData")
        for element in others:
            pixels.remove(element)
        first.clear()
        planes = [int(pixels.attrib[f"Size{x}"]) for x in "ZCT"]
        channel = pixels.find("{*}Channel")
        samples = 1 if channel is None else int(channel.get("SamplesPerPixel", 1))
        first.attrib.update(IFD="0", PlaneCount=str(np.prod(planes) // samples))
        ElementTree.register_namespace("", root.tag[1:].partition("}")[0])
        return ElementTree.tostring(root, "UTF-8", xml_declaration=True)
