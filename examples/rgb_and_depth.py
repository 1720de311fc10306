"""Pairs two cameras, and colours a point cloud.

python examples/rgb_and_depth.py /dev/video0 arducam://0 --lens webcam.yaml --offset -0.025 0 0
"""

import argparse
from itertools import islice

import numpy as np

import underglass
from underglass.rgbd import Rig, pair_by_time, write_point_cloud

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("rgb_camera")
parser.add_argument("depth_camera")
parser.add_argument("--lens", type=underglass.Intrinsics.load, help="the RGB camera's, for a cloud")
parser.add_argument(
    "--offset",
    type=float,
    nargs=3,
    default=(0, 0, 0),
    help="metres from the RGB camera to the depth camera: right, down and forward",
)
parser.add_argument("-o", "--output", default="cloud.ply", help="gets the last pair's points")
parser.add_argument("--model", default="universal")
parser.add_argument("--depth-model", default="tof")
parser.add_argument("--calibration", help="from `underglass calibrate tof`")
parser.add_argument("--frames", type=int, default=300)
options = parser.parse_args()

with (
    underglass.RgbRestorer(options.model) as rgb,
    underglass.DepthRestorer(options.depth_model, calibration=options.calibration) as tof,
):
    sensor = underglass.open_source(options.depth_camera)
    if options.lens and sensor.info.intrinsics is None:
        parser.error(f"{options.depth_camera} states no intrinsics, which a cloud needs")
    pictures = rgb.stream(underglass.open_source(options.rgb_camera))
    depths = tof.stream(sensor)
    depth = None
    for depth, picture in islice(pair_by_time(depths, pictures), options.frames):
        print(
            f"brightness {picture.image.mean():.0f}, "
            f"median depth {np.nanmedian(depth.depth):.2f} m, "
            f"{1000 * abs(picture.timestamp - depth.timestamp):.0f} ms apart"
        )

if options.lens and depth:
    rig = Rig(sensor.info.intrinsics, options.lens, options.offset)
    colours, _ = rig.colours(depth, picture.image)
    write_point_cloud(options.output, depth, rig.depth, colours)
print(f"RGB: {pictures.stats}\nToF: {depths.stats}")
