"""An OpenCV webcam loop, with one line added: python examples/webcam.py 0 -o clean.avi"""

import argparse

import cv2

import underglass

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("camera", help="a camera's index, or a video file")
parser.add_argument("-o", "--output", required=True, help="an .avi file")
parser.add_argument("--model", default="universal")
parser.add_argument("--frames", type=int, default=300)
options = parser.parse_args()

capture = cv2.VideoCapture(int(options.camera) if options.camera.isdigit() else options.camera)
if not capture.isOpened():
    parser.exit(1, f"cannot open {options.camera}\n")
size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
rate = capture.get(cv2.CAP_PROP_FPS) or 30
writer = cv2.VideoWriter(options.output, cv2.VideoWriter.fourcc(*"MJPG"), rate, size)
if not writer.isOpened():
    parser.exit(1, f"cannot write {options.output}\n")

# OpenCV's frames are BGR, in the webcam's tone curve: sRGB, unless the model has measured it.
restorer = underglass.RgbRestorer(options.model, pixel_format="bgr").for_frames_in("srgb")
with restorer, restorer.sequence() as camera:
    restorer.prepare(*size)
    for _ in range(options.frames):
        succeeded, frame = capture.read()
        if not succeeded:
            break
        camera.restore(frame, out=frame)
        writer.write(frame)  # or cv2.imshow, if your OpenCV has windows

capture.release()
writer.release()
