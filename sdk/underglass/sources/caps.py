"""What GStreamer's caps say of a frame's colours. GstVideo's bindings would be another package."""

import re
from dataclasses import replace
from typing import Any

from underglass.camera.frames import Camera
from underglass.errors import SourceError
from underglass.transfer import HDR_REFUSALS
from underglass.vocabulary import ColourMatrix

# A colorimetry is a name, or its range, matrix, transfer and primaries by number.
_NAMED = {
    "bt601": "2:4:0:0",
    "bt709": "2:3:0:0",
    "smpte240m": "2:5:0:0",
    "bt2020": "2:6:0:0",
    "bt2020-10": "2:6:0:0",
    "bt2100-pq": "2:6:14:0",
    "bt2100-hlg": "2:6:15:0",
}
_IS_FULL = {"1": True, "2": False}
# The weights of FCC and SMPTE 240M are within 0.015 of their successors'.
_MATRICES: dict[str, ColourMatrix] = {
    "2": "bt601",
    "3": "bt709",
    "4": "bt601",
    "5": "bt709",
    "6": "bt2020",
}
_HDR = {"14": HDR_REFUSALS[16], "15": HDR_REFUSALS[18]}
_INTERLACED = 1 << 20
"""GST_VIDEO_BUFFER_FLAG_INTERLACED."""
_HANDING_ON = {
    "capsfilter",
    "identity",
    "queue",
    "queue2",
    "tee",
    "underglass",
    "valve",
    "videorate",
}


def colours_in(caps: Any, usual: Camera) -> Camera:
    """`usual`, with the range and the matrix of a caps structure where that states them."""
    levels, matrix, _ = _colorimetry(caps)
    is_full = _IS_FULL.get(levels, usual.full_range)
    return replace(usual, matrix=_MATRICES.get(matrix, usual.matrix), full_range=is_full)


def correct_nvvidconv(gst: Any, pipeline: Any) -> None:
    """Tells each videoconvert behind nvvidconv that its YUV is BT.601 in the limited range.

    That is what nvvidconv gives in system memory, whatever its caps say.
    """

    def relabel(pad: Any, probe: Any) -> Any:
        event = probe.get_event()
        if event.type != gst.EventType.CAPS or _maker_of(gst, pad) != "nvvidconv":
            return gst.PadProbeReturn.OK
        caps = event.parse_caps().copy()
        said = caps.get_structure(0)
        levels, matrix, curve = _colorimetry(said)
        if (levels, matrix) == ("2", "4") or re.search("RGB|BGR|GRAY", said.get_string("format")):
            return gst.PadProbeReturn.OK
        caps.set_value("colorimetry", f"2:4:{curve or 0}:0")
        pad.send_event(gst.Event.new_caps(caps))
        return gst.PadProbeReturn.DROP

    def watch(element: Any) -> None:
        if _kind_of(element) == "videoconvert":
            element.get_static_pad("sink").add_probe(gst.PadProbeType.EVENT_DOWNSTREAM, relabel)

    pipeline.iterate_recurse().foreach(watch)


def _maker_of(gst: Any, sink: Any) -> str | None:
    """The kind of element that last wrote the pixels that a pad gets, through any bins."""
    pad = sink.get_peer()
    while isinstance(pad, gst.ProxyPad):
        pad = pad.get_internal().get_peer()
    element = pad and pad.get_parent_element()
    kind = _kind_of(element)
    return _maker_of(gst, element.get_static_pad("sink")) if kind in _HANDING_ON else kind


def _kind_of(element: Any) -> str | None:
    factory = element and element.get_factory()
    return factory.get_name() if factory else None


def refuse_unreadable(caps: Any, buffer_flags: int, source: str) -> None:
    """Raises for frames that would be restored wrongly. Mixed caps leave it to each buffer."""
    mode = caps.get_string("interlace-mode")
    if buffer_flags & _INTERLACED if mode == "mixed" else mode not in (None, "progressive"):
        raise SourceError(f"{source} is interlaced; end it with `! deinterlace`")
    if fact := _HDR.get(_colorimetry(caps)[2]):
        raise SourceError(f"{source} {fact}")


def _colorimetry(caps: Any) -> list[str]:
    text = caps.get_string("colorimetry") or ""
    return [*_NAMED.get(text, text).split(":"), "", ""][:3]
