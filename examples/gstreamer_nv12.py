"""Restores NV12 between an appsink and an appsrc: python examples/gstreamer_nv12.py

On a Jetson: --source "nvarguscamerasrc ! nvvidconv" --sink "nvvidconv ! nv3dsink"
"""

import argparse

import gi

import underglass

gi.require_version("Gst", "1.0")
from gi.repository import Gst  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--source", default="videotestsrc num-buffers=150")
parser.add_argument("--sink", default="videoconvert ! autovideosink")
parser.add_argument("--size", type=int, nargs=2, default=(1280, 720), metavar=("W", "H"))
parser.add_argument("--model", default="universal")
options = parser.parse_args()

Gst.init([])
width, height = options.size
caps = f"video/x-raw,format=NV12,width={width},height={height},framerate=30/1,colorimetry=bt709"
pipeline = Gst.parse_launch(
    # A leaky queue between a camera and the appsink would drop frames rather than delay them.
    f"{options.source} ! videoconvert ! {caps} ! "
    # Without async=false, each sink would wait for the other's first frame.
    "appsink name=raw emit-signals=true sync=false async=false "
    f'appsrc name=clean format=time block=true is-live=true caps="{caps}" ! {options.sink}'
)
raw, clean = pipeline.get_by_name("raw"), pipeline.get_by_name("clean")
restorer = underglass.RgbRestorer(options.model, "nv12", matrix="bt709")
restorer.prepare(width, height)
camera = restorer.sequence()


def restore_sample(sink: Gst.Element) -> Gst.FlowReturn:
    """Runs on GStreamer's streaming thread."""
    buffer = sink.emit("pull-sample").get_buffer()
    memory = bytearray(buffer.extract_dup(0, buffer.get_size()))
    pitch = len(memory) // (height * 3 // 2)  # GStreamer pads its rows.
    frame = underglass.frame_view(memory, width, height, "nv12", pitch)
    camera.restore(frame, out=frame)
    restored = Gst.Buffer.new_wrapped(bytes(memory))
    restored.pts, restored.duration = buffer.pts, buffer.duration
    return clean.emit("push-buffer", restored)


raw.connect("new-sample", restore_sample)
raw.connect("eos", lambda _: clean.emit("end-of-stream"))
pipeline.set_state(Gst.State.PLAYING)
try:
    ending, message = Gst.MessageType.EOS | Gst.MessageType.ERROR, None
    while message is None:  # Short waits let Ctrl-C through.
        message = pipeline.get_bus().timed_pop_filtered(100 * Gst.MSECOND, ending)
finally:
    pipeline.set_state(Gst.State.NULL)
    restorer.close()
if message.type == Gst.MessageType.ERROR:
    parser.exit(1, f"{message.parse_error()[0].message}\n")
