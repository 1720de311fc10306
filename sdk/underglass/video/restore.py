"""From one video file to its restored copy."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

from underglass.atomic import refuse_overwriting
from underglass.camera.state import CameraState
from underglass.errors import SettingError
from underglass.images.pixels import is_grey, to_grey
from underglass.rgb.restorer import RgbRestorer
from underglass.streams.source import Source, SourceInfo
from underglass.video.reader import VideoReader
from underglass.video.writer import write_video


def restore_video(
    restorer: RgbRestorer,
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    smoothing: float = 0.0,
    state: CameraState | None = None,
    on_frame: Callable[[int, int | None], object] | None = None,
) -> int:
    """Restores every frame, keeping times, audio and rotation, and returns how many there were.

    `on_frame` gets the number done, and the total if the file states one.
    """
    if restorer.pixel_format != "rgb":
        raise SettingError(f'video files need pixel_format "rgb", not "{restorer.pixel_format}"')
    refuse_overwriting(Path(output), source)
    video = VideoReader(source)
    total = video.stream.frames or None
    if video.has_alpha:
        warnings.warn(f"{source} has an alpha channel, which {output} will not", stacklevel=2)
    with (
        Source(video, timeout=None, info=SourceInfo(transfer=video.transfer)) as frames,
        write_video(output, video.rate, like=video) as writer,
        restorer.for_recordings().stream(frames, smoothing=smoothing, state=state) as results,
    ):
        for done, result in enumerate(results, start=1):
            if is_grey(result.frame):
                result.image[:] = to_grey(result.image)[..., None]
            writer.write(result.image, result.timestamp)
            if on_frame is not None:
                on_frame(done, total)
    return results.stats.frames
