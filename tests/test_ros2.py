"""The ROS 2 example, between a publisher and a subscriber of real rclpy, on this host alone."""

import os
import runpy
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.sdk.tiny_depth import passing_depth_model
from tests.sdk.tiny_models import gain_model
from underglass import Intrinsics, RgbRestorer, TofCalibration, UnderglassError
from underglass.phase import ambiguity_range

rclpy = pytest.importorskip("rclpy", reason="needs ROS 2, so run .ci/ros")
messages = pytest.importorskip("sensor_msgs.msg")
EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/ros2_node.py"))
PATIENCE_SECONDS = 120


def camera_info(**more):
    k = [40.0, 0, 15.5, 0, 42, 11.5, 0, 0, 1]
    return messages.CameraInfo(
        width=32, height=24, k=[*map(float, k)], distortion_model="plumb_bob", **more
    )


@pytest.fixture
def exchange(monkeypatch, tmp_path):
    """Publishes messages by topic until the node has answered on each of `wanted`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")
    monkeypatch.delenv("ROS_STATIC_PEERS", raising=False)
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path))
    rclpy.init(args=[], domain_id=1 + os.getpid() % 100)

    def run(node, sent, *wanted):
        peer, found = rclpy.create_node("peer"), {}
        publishers = {x: peer.create_publisher(type(y), x, 1) for x, y in sent.items()}
        for name in wanted:
            kind = messages.CameraInfo if name == "camera_info" else messages.Image
            peer.create_subscription(
                kind, f"restored/{name}", lambda x, n=name: found.update({n: x}), 1
            )
        deadline = time.monotonic() + PATIENCE_SECONDS
        with node.restorers:
            while len(found) < len(wanted) and time.monotonic() < deadline:
                for topic, message in sent.items():
                    message.header.stamp.sec, message.header.frame_id = 7, "optical"
                    publishers[topic].publish(message)
                for each in [node] * len(sent) + [peer] * len(wanted):
                    rclpy.spin_once(each, timeout_sec=0.05)
        assert {(x.header.stamp.sec, x.header.frame_id) for x in found.values()} == {(7, "optical")}
        return [found[name] for name in wanted]

    yield run
    rclpy.shutdown()


def image(array, encoding):
    return EXAMPLE["to_message"](array, encoding, messages.Image().header)


def test_a_camera_info_is_a_lens_after_its_binning_and_crop():
    info = camera_info(d=[0.1, 0.0, 0.0, 0.0, 0.02])
    assert Intrinsics.of(info) == Intrinsics(40, 42, 15.5, 11.5, (0.1, 0, 0, 0, 0.02))
    info = camera_info(binning_x=2, binning_y=2)
    info.roi.x_offset, info.roi.width, info.roi.height = 4, 20, 24
    assert Intrinsics.of(info).at(10, 12) == Intrinsics(20, 21, 5.5, 5.5)
    with pytest.raises(UnderglassError, match="calibrate the camera"):
        Intrinsics.of(messages.CameraInfo())


def test_calibrated_depth_follows_the_reps(exchange):
    passing_depth_model().save("depth.onnx")
    leak = np.full((1, 24, 32), 20, np.complex64)
    TofCalibration((37.5e6,), leak).save("sensor.npz")
    lengths = Intrinsics.of(camera_info()).ray_lengths(32, 24)
    per_metre = 2 * np.pi / ambiguity_range(37.5e6)
    received = 200 * np.exp(1j * per_metre * 1.2 * lengths) + leak[0]
    z = (np.angle(received) / per_metre / lengths).astype(np.float32)
    amplitude, expected = np.rint(np.abs(received)).astype(np.uint16), np.full(z.shape, 1.2)
    z[0, :3] = expected[0, :3] = np.nan, np.inf, -np.inf
    amplitude[5, 5], expected[5, 5] = 4095, -np.inf
    sent = {"camera_info": camera_info(), "image": image(z, "32FC1")}
    sent["amplitude"] = image(amplitude, "16UC1")
    node = EXAMPLE["Depth"](
        Namespace(model="depth.onnx", calibration="sensor.npz", amplitude=False)
    )
    depth, light, info = exchange(node, sent, "image", "amplitude", "camera_info")
    assert_allclose(EXAMPLE["to_array"](depth, EXAMPLE["DEPTHS"]), expected, atol=1e-3)
    assert_allclose(EXAMPLE["to_array"](light, EXAMPLE["DEPTHS"])[10:], 200, atol=1)
    assert list(info.k) == list(camera_info().k)


@pytest.mark.parametrize("exposure_us", [2000, 500.0])
def test_a_parameter_tells_the_exposure(exchange, exposure_us):
    passing_depth_model().save("depth.onnx")
    leak = np.full((1, 24, 32), 20, np.complex64)
    TofCalibration((37.5e6,), leak, exposure_us=1000).save("sensor.npz")
    lengths = Intrinsics.of(camera_info()).ray_lengths(32, 24)
    per_metre = 2 * np.pi / ambiguity_range(37.5e6)
    received = (200 * np.exp(1j * per_metre * 1.2 * lengths) + leak[0]) * exposure_us / 1000
    z = (np.angle(received) / per_metre / lengths).astype(np.float32)
    sent = {"camera_info": camera_info(), "image": image(z, "32FC1")}
    sent["amplitude"] = image(np.abs(received).astype(np.float32), "32FC1")
    node = EXAMPLE["Depth"](
        Namespace(model="depth.onnx", calibration="sensor.npz", amplitude=False)
    )
    node.set_parameters([rclpy.Parameter("exposure_us", value=-1)])
    with pytest.raises(UnderglassError, match="give microseconds"):
        node.restore(sent["image"].header, z)
    node.set_parameters([rclpy.Parameter("exposure_us", value=exposure_us)])
    (depth,) = exchange(node, sent, "image")
    assert_allclose(EXAMPLE["to_array"](depth, EXAMPLE["DEPTHS"]), 1.2, atol=1e-3)


def test_millimetres_may_be_big_endian_with_gaps_between_rows(exchange):
    passing_depth_model().save("depth.onnx")
    message = image(np.pad(np.full((6, 8), 1500), [(0, 0), (0, 3)]).astype(">u2"), "16UC1")
    message.width, message.is_bigendian = 9, 1
    node = EXAMPLE["Depth"](Namespace(model="depth.onnx", calibration=None, amplitude=False))
    (depth,) = exchange(node, {"image": message}, "image")
    assert_allclose(np.frombuffer(depth.data, "f4"), ([1.5] * 8 + [np.nan]) * 6, atol=1e-4)


def test_pictures_keep_their_encoding(exchange):
    gain_model(transfer="srgb").save("gain.onnx")
    frame = np.random.default_rng(0).integers(150, size=(8, 12, 3), dtype=np.uint8)
    node = EXAMPLE["Pictures"](Namespace(model="gain.onnx"))
    (clean,) = exchange(node, {"image": image(frame, "bgr8")}, "image")
    assert clean.encoding == "bgr8"
    assert (
        bytes(clean.data) == RgbRestorer("gain.onnx", pixel_format="bgr").restore(frame).tobytes()
    )
