"""Where a restorer's camera files come from: one that was built, or a model to compile.

A runtime is never chosen silently, and an engine is never built here, which takes minutes.
"""

import logging
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path

from underglass import presets
from underglass.camera.commands import build_command, in_words, new_name
from underglass.camera.depth import TofCamera
from underglass.camera.frames import Camera
from underglass.errors import (
    BackendError,
    EngineMissingError,
    GpuUnusedWarning,
    MissingDependencyError,
    ModelError,
    SettingError,
)
from underglass.model_file import Model, ModelInfo
from underglass.run.camera_file import read_camera_file
from underglass.run.cpu_runtime import load_onnxruntime
from underglass.run.manifest import Manifest
from underglass.run.onnxruntime import OnnxRuntimeRunner, runtime_errors, session_options
from underglass.run.runner import Runner
from underglass.run.tensorrt import engine_file, requirements
from underglass.run.tensorrt.cache import EngineCache
from underglass.vocabulary import BackendName, Precision, check_choice

MAX_THREADS = 256
MOST_FRAME_BYTES, TILE_BYTES = 1000 << 20, 600 << 20
"""A picture that would need more than the first is taken in tiles that need the second."""
ALWAYS_WHOLE_PIXELS = 1920 * 1088
LEAST_TILE_SIDE = 512

_log = logging.getLogger("underglass")


class Loaded(ABC):
    """What a restorer was given."""

    info: ModelInfo
    backend: BackendName
    """The runtime of the runner that was opened last."""
    threads: int | None = None
    manifest: Manifest | None = None
    """Of a built file."""

    def compiles(self, camera: Camera) -> bool:
        """Whether these frames get a file that is made for them now, and not one that was built.

        Only then can a still picture or a recording have a better file than live video has.
        """
        return False

    @abstractmethod
    def open(self, camera: Camera) -> Runner:
        """A runner for these frames. `camera` is resolved."""

    def tile_side(self, camera: Camera) -> int | None:
        """For a picture that needs too much memory, the side of the tiles to take it in."""
        return None


def load(
    model: str | os.PathLike[str] | Model | Loaded,
    precision: Precision | None = None,
    backend: BackendName = "auto",
    threads: int | None = None,
) -> Loaded:
    """A preset by name, a model, a camera file or an engine. What is loaded already is returned."""
    check_choice("backend", backend, BackendName)
    if threads is not None and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
        raise SettingError(f"threads is {threads!r}; use a whole number from 1 to {MAX_THREADS}")
    if not isinstance(model, str | os.PathLike | Model | Loaded):
        raise SettingError(f"the model is {model!r}; use a preset's name or a path")
    if isinstance(model, Loaded):
        return model
    loaded: Loaded
    if built := BuiltFile.of(model):
        if backend not in ("auto", built.backend):
            raise SettingError(
                f"{built.path} was built for ONNX Runtime; give TensorRT an engine"
                if backend == "tensorrt"
                else f"{built.path} is a TensorRT engine; give ONNX Runtime the .onnx file"
            )
        if built.backend == "tensorrt":
            requirements.open_cache()
        loaded = built
    else:
        loaded = _Unbuilt(
            model if isinstance(model, Model) else Model.load(model, precision), backend
        )
    if loaded.backend == "onnxruntime":
        load_onnxruntime()
    if precision not in (None, loaded.info.precision):
        raise ModelError(
            f"the model is {loaded.info.precision}, not {precision}; leave the precision out"
        )
    loaded.threads = threads
    _log.info("running on %s in %s", loaded.backend, loaded.info.precision)
    return loaded


def is_engine(model: str | os.PathLike[str]) -> bool:
    return Path(model).suffix.lower() == ".engine"


class BuiltFile(Loaded):
    """A camera file or an engine from `underglass build`. It serves one camera."""

    manifest: Manifest

    def __init__(
        self,
        path: Path,
        contents: bytes | engine_file.EngineRecord,
        info: ModelInfo,
        manifest: Manifest,
    ) -> None:
        self.path, self.info, self.manifest, self._contents = path, info, manifest, contents
        self.backend = "onnxruntime" if isinstance(contents, bytes) else "tensorrt"

    @classmethod
    def of(cls, model: str | os.PathLike[str] | Model) -> "BuiltFile | None":
        """None for a model that is not built. It needs no runtime."""
        if isinstance(model, Model):
            path = Path(model.source)
            found = read_camera_file(path, model.to_bytes()) if model.description else None
        elif model in presets.names():
            return None
        elif is_engine(path := presets.model_path(model)):
            try:
                record = engine_file.read_record(path)
            except ModelError as error:
                raise ModelError(
                    f"{error}; make the engine again with "
                    "`underglass build MODEL --size WxH -o FILE`"
                ) from error
            return cls(path, record, record.info, record.manifest)
        else:
            found = read_camera_file(path)
        return cls(path, *found) if found else None

    def open(self, camera: Camera) -> Runner:
        built = self.manifest.built_for()
        # In the first camera files, the matrix and the range were not settings.
        is_fixed = all(setting.name != "matrix" for setting in self.manifest.settings)
        is_other = (built.matrix, built.full_range) != (camera.matrix, camera.full_range)
        is_served = built.key() in (x.key() for x in camera.served_by())
        is_served &= camera.downscale in (None, built.downscale or 1)
        if (is_fixed and is_other) or not is_served:
            wanted = replace(camera, smoothing=built.smoothing)
            raise ModelError(
                f"{self.path} serves only the frames that it was built for, "
                f"{in_words(built, self.info)}, not {in_words(camera, self.info)}; "
                f"run: {self._command(wanted, new_name(self.path, camera))}"
            )
        if isinstance(self._contents, bytes):
            return OnnxRuntimeRunner(self._contents, self.manifest, self.threads)
        try:
            return _open_engine(self.path, self._contents, camera, requirements.open_cache())
        except ModelError as error:
            command = self._command(built, self.path)
            raise ModelError(f"{error}; rebuild it with: {command}") from error

    def _command(self, camera: Camera, output: Path) -> str:
        plugins = isinstance(self._contents, bytes) or self._contents.plugins is not None
        return build_command(self.manifest.model, self.info, camera, self.backend, plugins, output)


class _Unbuilt(Loaded):
    """A model. Each camera gets its engine in the cache, or a file that is compiled in memory."""

    def __init__(self, model: Model, choice: BackendName) -> None:
        self.info, self._model, self._choice = model.info, model, choice
        self._cache: EngineCache | None = None
        self._has_engine: dict[Camera, bool] = {}
        if choice == "tensorrt" or (choice == "auto" and requirements.gpu_present()):
            try:
                self._cache = requirements.open_cache()
            except (BackendError, MissingDependencyError) as error:
                self._fall_back(error)
        self.backend = "tensorrt" if self._cache else "onnxruntime"

    def compiles(self, camera: Camera) -> bool:
        if self._cache and camera not in self._has_engine:
            self._has_engine[camera] = any(self._engines(camera, self._cache))
        return not self._has_engine.get(camera)

    def open(self, camera: Camera) -> Runner:
        runner = None
        if self._cache:
            try:
                runner = self._find_engine(camera, self._cache)
            except EngineMissingError as error:
                self._fall_back(error)
        if runner is None:
            from underglass.compile.compiler import compile_camera

            file = compile_camera(self._model, camera, for_cpu=True)
            runner = OnnxRuntimeRunner(file.proto.SerializeToString(), file.manifest, self.threads)
        self.backend = runner.backend
        return runner

    def tile_side(self, camera: Camera) -> int | None:
        pixels = camera.width * camera.height // camera.downscale_for(self.info) ** 2
        if self._cache or pixels <= ALWAYS_WHOLE_PIXELS:
            return None
        if pixels * self._bytes_per_pixel <= MOST_FRAME_BYTES:
            return None
        return max(math.isqrt(int(TILE_BYTES / self._bytes_per_pixel)), LEAST_TILE_SIDE)

    @cached_property
    def _bytes_per_pixel(self) -> float:
        from underglass.compile.footprint import bytes_per_pixel, probe_of

        runtime, options = load_onnxruntime(), session_options(self.threads)
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        with runtime_errors(ModelError, f"cannot run {self._model.source}"):
            probe = runtime.InferenceSession(
                probe_of(self._model), options, ["CPUExecutionProvider"]
            )
            return bytes_per_pixel(self._model, lambda inputs: probe.run(None, inputs))

    def _engines(self, camera: Camera, cache: EngineCache) -> Iterator[tuple[Path, Camera, bool]]:
        """Those in the cache that serve it, best first: what each is for, and if it has plugins."""
        for built, plugins in product(camera.served_by(), (True, False)):
            path = cache.engine(self._model, built, plugins=plugins)
            if engine_file.record_path(path).is_file():
                yield path, built, plugins

    def _find_engine(self, camera: Camera, cache: EngineCache) -> Runner:
        """The best that loads. A damaged one is named, with the command that replaces it."""
        cause = (
            f"no engine is built for these frames on TensorRT {cache.tensorrt} and this GPU; run"
        )
        command = build_command(self._model.source, self.info, camera)
        for path, built, plugins in self._engines(camera, cache):
            try:
                return _open_engine(path, engine_file.read_record(path), camera, cache)
            except ModelError as error:
                if isinstance(built, TofCamera):  # One of the network alone may serve.
                    _log.warning("%s; build it again with --tof-frames", str(error))
                    continue
                cause = f"{error}; rebuild it with"
                command = build_command(self._model.source, self.info, built, plugins=plugins)
                break
        raise EngineMissingError(f"{cause}: {command}")

    def _fall_back(self, cause: Exception) -> None:
        if self._choice == "tensorrt":
            raise cause
        warnings.warn(f"running on the CPU, not the GPU: {cause}", GpuUnusedWarning, stacklevel=2)


def _open_engine(
    path: Path, record: engine_file.EngineRecord, camera: Camera, cache: EngineCache
) -> Runner:
    from underglass.run.tensorrt.library import load_plugins
    from underglass.run.tensorrt.runner import TensorRtRunner

    if not cache.can_run(record):
        raise ModelError(
            f"{path} was built by TensorRT {record.tensorrt} on {record.gpu}, and this is "
            f"{cache.tensorrt} on {cache.gpu}"
        )
    plan = engine_file.read_plan(path, record)
    if record.plugins:
        engine_file.check_plugins(path.with_name(record.plugins))
        load_plugins(path.with_name(record.plugins))
    return TensorRtRunner(plan, record.manifest, [] if camera.uncertainty else ["uncertainty"])
