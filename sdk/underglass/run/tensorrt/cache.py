"""Where built engines are kept, and what makes one differ from another."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

from underglass.camera.frames import Camera
from underglass.model_file import Model
from underglass.run.tensorrt.engine_file import EngineRecord, short_digest
from underglass.version import __version__

CACHE_VARIABLE = "UNDERGLASS_CACHE"


def cache_folder() -> Path:
    """UNDERGLASS_CACHE, or `underglass` in the user's cache folder."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "underglass")
    return Path(os.environ.get(CACHE_VARIABLE) or usual).expanduser()


def _gpu_kind(name: str) -> str:
    """A GPU's name without its multiprocessors, which a Jetson's power mode turns on and off."""
    return re.sub(r", \d+ multiprocessors", "", name)


@dataclass(frozen=True)
class EngineCache:
    """The cache as one version of TensorRT on one kind of GPU sees it."""

    folder: Path
    tensorrt: str
    gpu: str

    def engine(self, model: Model, camera: Camera, *, plugins: bool) -> Path:
        # The release counts because it writes the graph around the model, and holds the plugins.
        frames = camera.key() | {"downscale": camera.downscale_for(model.info)}
        key = self._key(release=__version__, model=model.digest, plugins=plugins, **frames)
        size = f"{camera.width}x{camera.height}"
        return self.folder / f"{model.info.kind}-{size}-{model.info.precision}-{key}.engine"

    def can_run(self, record: EngineRecord) -> bool:
        return (record.tensorrt, _gpu_kind(record.gpu)) == (self.tensorrt, _gpu_kind(self.gpu))

    def plugin_prefix(self, sources: str) -> str:
        """How the name of a library starts, given a digest of the sources that it is built from."""
        return f"libunderglass-{self._key(sources=sources)}-"

    @property
    def timings(self) -> Path:
        """The builder's timing cache. Unlike an engine, it follows the multiprocessors."""
        return self.folder / f"timings-{self._key(gpu=self.gpu)}.cache"

    def _key(self, **parts: object) -> str:
        named = {"tensorrt": self.tensorrt, "gpu": _gpu_kind(self.gpu), **parts}
        return short_digest(json.dumps(named, sort_keys=True).encode())
