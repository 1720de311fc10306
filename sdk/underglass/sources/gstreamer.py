"""GStreamer pipelines, and the Jetson's CSI cameras.

These use GStreamer's own bindings. OpenCV's would depend on how OpenCV was built, and give one
answer for a timeout, the end and an error.
"""

import re
import time
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Any

from underglass.camera.frames import Camera
from underglass.camera.pixel_formats import frame_view
from underglass.errors import MissingDependencyError, SourceError
from underglass.rgb.packing import in_other_colours, pack
from underglass.sources.argus import parse_argus
from underglass.sources.caps import colours_in, correct_nvvidconv, refuse_unreadable
from underglass.sources.driver import POLL_MILLISECONDS, USUAL_RATE, Driver, Mode
from underglass.streams.source import IDLE, Capture, SourceInfo
from underglass.vocabulary import ColourMatrix, PixelFormat

_OWN_SINK = re.compile(r"!\s*appsink\b[^!]*$")
# Quotes around a whole word are a shell's, and `gst-launch-1.0` never sees them. Those after a
# property's = are GStreamer's own.
_QUOTED = re.compile(
    r"""(=\s*(?:\(\w+\)\s*)?"(?:\\.|[^"\\])*")|(?<![^\s!])(['"])(.*?)\2|='([^']*)'""", re.DOTALL
)
_END_SECONDS = 5
# Frames of the earlier format may be under way when the caps change.
_SINK = (
    "videoconvert name=underglass_convert ! "
    "capsfilter name=underglass_format caps=video/x-raw,format=RGB "
    "caps-change-mode=delayed ! appsink name=underglass sync=false max-buffers=1"
)
_CSI_FORMAT = "underglass_csi"
_NV12 = "video/x-raw,format=NV12"


class Pipeline(Driver):
    """A `gst-launch-1.0` description that ends in raw video. An appsink at its end is replaced."""

    def __init__(self, description: str, info: SourceInfo) -> None:
        self._gst = gst = _import_gstreamer()
        self.info = info
        self._is_flowing = self._has_ended = False
        self._nv12: Camera | None = None
        try:
            self._pipeline = gst.parse_launch_full(
                f"{_OWN_SINK.sub('', _unquote(description))} ! {_SINK}",
                None,
                gst.ParseFlags.FATAL_ERRORS,
            )
        except RuntimeError as error:  # GLib.Error
            raise SourceError(
                f"GStreamer cannot build the pipeline: {getattr(error, 'message', error)}; try it "
                "with gst-launch-1.0, and end it in raw video in main memory"
            ) from error
        correct_nvvidconv(gst, self._pipeline)
        self._sink = self._pipeline.get_by_name("underglass")
        self._entry = self._pipeline.get_by_name("underglass_convert").get_static_pad("sink")
        self._csi = self._pipeline.get_by_name(_CSI_FORMAT)
        # A file's first frame would be converted now, before a restorer has asked for its format.
        self._hold = self._entry.add_probe(
            gst.PadProbeType.BLOCK | gst.PadProbeType.BUFFER, lambda *_: gst.PadProbeReturn.OK
        )
        change = self._pipeline.set_state(gst.State.PAUSED)
        self.live = change == gst.StateChangeReturn.NO_PREROLL
        if change == gst.StateChangeReturn.FAILURE:
            failure = self._failure() or SourceError("the GStreamer pipeline did not start")
            self.close()
            raise failure

    def __iter__(self) -> Iterator[Any]:
        self._entry.remove_probe(self._hold)
        self._pipeline.set_state(self._gst.State.PLAYING)
        while True:
            sample = self._sink.emit("try-pull-sample", POLL_MILLISECONDS * self._gst.MSECOND)
            ended = sample is None and self._sink.get_property("eos")
            self._is_flowing |= sample is not None
            yield IDLE if sample is None else self._unpack(sample)
            # An element that fails also ends the stream, so errors come first.
            if failure := self._failure():
                raise failure
            if ended and self._csi:  # Argus tells of a missing or stalled camera in no other way.
                raise SourceError(
                    f"{self.info.name} {'stopped giving' if self._is_flowing else 'gave no'} "
                    "frames; check its cable, and run: sudo systemctl restart nvargus-daemon"
                )
            if ended:
                return

    def switch_to(self, pixel_format: PixelFormat, matrix: ColourMatrix, full_range: bool) -> bool:
        """From RGB to NV12, which then passes through unconverted if it has these colours."""
        if pixel_format != "nv12":
            return False
        self._nv12 = Camera(0, 0, "nv12", matrix=matrix, full_range=full_range)
        # The colours are left open: asked for another range, videoconvert only changes the label.
        for element in filter(None, (self._csi, self._pipeline.get_by_name("underglass_format"))):
            element.set_property("caps", self._gst.Caps.from_string(_NV12))
        return True

    def close(self) -> None:
        if self._is_flowing and not self._has_ended:
            self._end_stream()
        self._pipeline.set_state(self._gst.State.NULL)

    def _end_stream(self) -> None:
        """Lets a branch that records finish its file."""
        gst = self._gst
        # Nobody reads any more, and a full sink would hold up every branch.
        self._sink.set_property("drop", True)
        self._sink.set_property("wait-on-eos", False)
        self._pipeline.send_event(gst.Event.new_eos())
        ends = gst.MessageType.EOS | gst.MessageType.ERROR
        self._pipeline.get_bus().timed_pop_filtered(_END_SECONDS * gst.SECOND, ends)

    def _unpack(self, sample: Any) -> Any:
        caps, buffer = sample.get_caps().get_structure(0), sample.get_buffer()
        width, height = caps.get_value("width"), caps.get_value("height")
        data = buffer.extract_dup(0, buffer.get_size())
        if given := self._entry.get_current_caps():
            refuse_unreadable(given.get_structure(0), buffer.mini_object.flags, self.info.name)
        if self._nv12 and caps.get_value("format") == "NV12":
            frame = frame_view(data, width, height, "nv12", pitch=width + -width % 4)
            frame = in_other_colours(frame, colours_in(caps, self._nv12), self._nv12)
        else:
            frame = frame_view(data, width, height, pitch=len(data) // height)
            frame = pack(frame, self._nv12) if self._nv12 else frame
        if buffer.pts == self._gst.CLOCK_TIME_NONE:
            return frame
        if not self.live:
            return Capture(frame, buffer.pts / self._gst.SECOND)
        # A pipeline counts from its own start, and other cameras from `time.monotonic()`'s.
        running = sample.get_segment().to_running_time(self._gst.Format.TIME, buffer.pts)
        return Capture(frame, self._started + running / self._gst.SECOND)

    @cached_property
    def _started(self) -> float:
        running = self._pipeline.get_pipeline_clock().get_time() - self._pipeline.get_base_time()
        return time.monotonic() - running / self._gst.SECOND

    def _failure(self) -> SourceError | None:
        """Also discards the bus's other messages, which would pile up for hours."""
        kinds = self._gst.MessageType
        message = self._pipeline.get_bus().pop_filtered(kinds.ERROR | kinds.EOS)
        self._has_ended |= message is not None
        if message is None or message.type == kinds.EOS:
            return None
        error, detail = message.parse_error()
        reason = (detail or "").rpartition("\n")[2]
        return SourceError(f"GStreamer's {message.src.get_name()} failed: {error.message} {reason}")


def open_csi(sensor: int, query: str, mode: Mode, properties: str = "") -> Pipeline:
    """A Jetson's CSI camera, through its image processor. `properties` go to its element."""
    flip, own = parse_argus(query)
    require_csi()
    width, height = mode.size or (1280, 720)
    rate = Fraction(mode.rate or USUAL_RATE).limit_denominator(1001)
    camera = f"nvarguscamerasrc sensor-id={sensor} {own} {properties}".rstrip()
    return Pipeline(
        f"{camera} ! video/x-raw(memory:NVMM),format=NV12,"
        f"width={width:d},height={height:d},framerate={rate.numerator}/{rate.denominator} ! "
        f"nvvidconv flip-method={flip} ! "
        f"capsfilter name={_CSI_FORMAT} caps=video/x-raw,format=RGBA",
        SourceInfo(f"csi://{sensor}", "rgb", float(rate), transfer="srgb"),
    )


def require_csi() -> None:
    """Raises, with the cure, unless all that `csi://` needs is installed."""
    if _import_gstreamer().ElementFactory.find("nvarguscamerasrc") is None:
        raise SourceError(
            "csi:// needs GStreamer's nvarguscamerasrc, which only a Jetson has; there, run: "
            "sudo apt install nvidia-l4t-gstreamer"
        )


def _unquote(description: str) -> str:
    """A description that was copied from a command line, as GStreamer takes it."""

    def plain(found: re.Match[str]) -> str:
        own, _, word, value = found.groups()
        return own or (word if value is None else f'="{value}"')

    return _QUOTED.sub(plain, description)


def _import_gstreamer() -> Any:
    try:
        import gi

        gi.require_version("Gst", "1.0")
        from gi.repository import Gst
    except (ImportError, ValueError) as error:
        raise MissingDependencyError(
            "GStreamer's Python bindings are missing (OpenCV's GStreamer support is not used); "
            "run: sudo apt install python3-gi gir1.2-gstreamer-1.0 gstreamer1.0-plugins-base, "
            "and make the virtual environment with --system-site-packages"
        ) from error
    Gst.init([])
    return Gst
