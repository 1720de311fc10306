"""A ROS 2 node that restores pictures or depth: python examples/ros2_node.py depth

It reads `image` and `camera_info`, and for depth any `amplitude` with the same stamp. It writes
`restored/image` and `restored/camera_info`, and for depth `restored/confidence` and
`restored/amplitude`. Name other topics as usual: --ros-args -r image:=/tof/depth/image_raw

The parameter `exposure_us` tells a calibration the sensor's exposure, and may change at any time:
--ros-args -p exposure_us:=1000
"""

import argparse
import contextlib
import sys

import numpy as np
import rclpy
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from rclpy.utilities import remove_ros_args
from sensor_msgs.msg import CameraInfo, Image

import underglass

# Each encoding's type and channels.
PICTURES = {"rgb8": ("u1", 3), "bgr8": ("u1", 3), "rgba8": ("u1", 4), "bgra8": ("u1", 4)}
DEPTHS = {"32FC1": ("f4", 1), "16UC1": ("u2", 1), "mono16": ("u2", 1)}
# A frame that waits is a frame that is late, so only the newest is kept.
NEWEST = QoSProfile(depth=1, reliability=ReliabilityPolicy.BEST_EFFORT)
MOST_WAITING = 8


def to_array(message, encodings):
    if message.encoding not in encodings:
        raise underglass.UnderglassError(
            f"the encoding is {message.encoding}; publish one of {', '.join(encodings)}"
        )
    kind, channels = encodings[message.encoding]
    dtype = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    rows = np.frombuffer(message.data, np.uint8).reshape(message.height, message.step)
    pixels = rows[:, : message.width * channels * dtype.itemsize].copy().view(dtype).astype(kind)
    return pixels.reshape(message.height, message.width, channels) if channels > 1 else pixels


def to_message(array, encoding, header):
    message = Image(header=header, height=len(array), width=array.shape[1], encoding=encoding)
    message.step, message.is_bigendian = array[0].nbytes, int(sys.byteorder == "big")
    message.data.frombytes(array.tobytes())
    return message


class Restoring(Node):
    """One camera's frames go through one sequence, and keep their stamps."""

    def __init__(self, outputs):
        super().__init__("underglass")
        self.outputs = {x: self.create_publisher(Image, f"restored/{x}", 1) for x in outputs}
        self.info_out = self.create_publisher(CameraInfo, "restored/camera_info", 1)
        self.info, self.restorers = None, contextlib.ExitStack()
        self.create_subscription(CameraInfo, "camera_info", self.on_info, NEWEST)

    def on_info(self, message):
        self.info = message

    def listen(self, topic, work):
        def guarded(message):
            try:
                work(message)
            except underglass.UnderglassError as error:
                self.get_logger().error(str(error), throttle_duration_sec=5)

        self.create_subscription(Image, topic, guarded, NEWEST)

    def publish(self, header, encoding, **arrays):
        for name, array in arrays.items():
            if array is not None:
                self.outputs[name].publish(to_message(array, encoding, header))
        if self.info:  # No pixel moves, so the lens is the same.
            self.info.header = header
            self.info_out.publish(self.info)


class Pictures(Restoring):
    def __init__(self, options):
        super().__init__(["image"])
        self.model, self.sequences = options.model or "universal", {}
        self.listen("image", self.on_image)

    def on_image(self, message):
        frame, encoding = to_array(message, PICTURES), message.encoding
        if encoding not in self.sequences:
            restorer = underglass.RgbRestorer(self.model, pixel_format=encoding.removesuffix("8"))
            camera = self.restorers.enter_context(restorer).for_frames_in("srgb")
            self.sequences[encoding] = camera.sequence()
        self.publish(message.header, encoding, image=self.sequences[encoding].restore(frame))


class Depth(Restoring):
    def __init__(self, options):
        super().__init__(["image", "confidence", "amplitude"])
        restorer = underglass.DepthRestorer(options.model or "tof", options.calibration)
        self.sequence = self.restorers.enter_context(restorer).sequence()
        # Whole numbers are taken too, and 0 is an exposure that is not told.
        self.declare_parameter("exposure_us", 0, ParameterDescriptor(dynamic_typing=True))
        self.is_calibrated, self.waiting = bool(options.calibration), {}
        self.topics = (
            ["image", "amplitude"] if options.amplitude or self.is_calibrated else ["image"]
        )
        for topic in self.topics:
            self.listen(topic, lambda message, topic=topic: self.on_part(topic, message))

    def on_part(self, topic, message):
        stamp = message.header.stamp.sec, message.header.stamp.nanosec
        parts = self.waiting.setdefault(stamp, {})
        parts[topic] = to_array(message, DEPTHS)
        if len(parts) == len(self.topics):
            self.restore(message.header, **self.waiting.pop(stamp))
        elif len(self.waiting) > MOST_WAITING:
            del self.waiting[next(iter(self.waiting))]
            self.get_logger().warning("depth and amplitude must come with one stamp", once=True)

    def restore(self, header, image, amplitude=None):
        # REP 118: Z, as float metres or as whole millimetres with 0 for invalid.
        lens = underglass.Intrinsics.of(self.info) if self.is_calibrated and self.info else None
        unit = "m" if image.dtype.kind == "f" else "mm"
        exposure_us = self.get_parameter("exposure_us").value or None
        frame = underglass.TofFrame.from_depth(
            image, amplitude, unit, geometry="z", intrinsics=lens, exposure_us=exposure_us
        )
        result = self.sequence.restore(frame)
        # REP 117: -Inf is too near, +Inf is no return, and NaN is any other unknown.
        depth = np.where(np.isinf(image), image, result.depth).astype(np.float32)
        depth[result.saturated] = -np.inf
        self.publish(
            header, "32FC1", image=depth, confidence=result.confidence, amplitude=result.amplitude
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["pictures", "depth"])
    parser.add_argument("--model", help="universal, or tof for depth, unless told")
    parser.add_argument("--calibration", help="from `underglass calibrate tof`; it needs amplitude")
    parser.add_argument("--amplitude", action="store_true", help="wait for each frame's amplitude")
    options = parser.parse_args(remove_ros_args(sys.argv)[1:])
    rclpy.init(args=sys.argv)
    try:
        node = (Depth if options.kind == "depth" else Pictures)(options)
    except underglass.UnderglassError as error:
        parser.exit(1, f"{error}\n")
    with node.restorers, contextlib.suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)
    rclpy.try_shutdown()


if __name__ == "__main__":
    main()
