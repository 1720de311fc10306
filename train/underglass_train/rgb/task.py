"""Training an RGB network on real pairs mixed with simulated photos."""

import functools
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import torch
from torch import Tensor

from underglass.errors import FrameError
from underglass_calibration.panel.fitting.prediction import Pair
from underglass_calibration.panel.processed import looks_swapped
from underglass_train.rgb.data import RgbData
from underglass_train.rgb.losses import LossWeights, peak_loss, psnr_loss, restoration_losses
from underglass_train.rgb.network import RgbNetwork
from underglass_train.rgb.pairs import PairFolder
from underglass_train.rgb.photos import split_pictures
from underglass_train.rgb.scenes import SimulatedPairs
from underglass_train.rgb.srgb import encode_srgb
from underglass_train.task import Batch, Task
from underglass_train.verdict import SWAPPED

SAMPLED_PAIRS = 4
"""So many lend their noise to the simulation, and are checked for a swap."""
FEWEST_PAIRS_TO_SPARE, PAIRS_PER_HELD_OUT = 5, 12
PHOTOS_PER_HELD_OUT = 32
SAMPLE_FRAMES = 8
SAMPLE_HEIGHT, SAMPLE_WIDTH = 288, 384
_CARDS = 3, 3, 64, 64
_FLIP_AXES = {"horizontal": 3, "vertical": 2}


class RgbTask(Task):
    """An example is the inverse's estimate and the clean picture.

    The two are stacked as (N, 6, H, W), so that they are cropped and flipped as one. For a
    network that remembers, a clip's earlier frames follow. The inverse sees whole frames, since the
    panel spreads light further than a crop.
    """

    network: RgbNetwork

    def __init__(
        self, network: RgbNetwork, data: RgbData, weights: LossWeights, device: torch.device
    ) -> None:
        self.network = network
        self._data = data
        self._weights = weights
        self._device = device
        self._encoding = data.encoding()
        self._remembers = bool(network.describe().state)
        self._size_multiple = network.describe().size_multiple
        # A preset's profile was fitted to its pairs as they were shot.
        align_to = data.profile() if isinstance(data.panel, Path) else None
        folder = functools.partial(
            PairFolder,
            encoding=self._encoding,
            align_to=align_to,
            align=data.align,
            response=data.response(),
        )
        self._pairs = data.pairs and folder(data.pairs)
        self._validation = data.validation and folder(data.validation)
        # Beside a simulation, a profile's few pairs are worth more in training.
        fewest = FEWEST_PAIRS_TO_SPARE if data.is_simulated else 2
        if self._pairs and not self._validation and len(self._pairs) >= fewest:
            self._validation = self._pairs.set_aside(max(len(self._pairs) // PAIRS_PER_HELD_OUT, 1))
        self._looks_swapped = looks_swapped(self._some_pairs())
        self._simulated = None
        self._held_out: list[tuple[Tensor, Tensor]] = []
        if (profile := data.profile()) is not None:
            network.set_panel(profile)
            if data.photos is not None:
                photos, held_out = split_pictures(data.photos, data.max_photos, PHOTOS_PER_HELD_OUT)
                self._simulated = SimulatedPairs(photos, profile, device, self._some_pairs())
                if held_out:
                    self._held_out = self._sample(SimulatedPairs(held_out, profile, device))
        self._real_example = functools.lru_cache(data.cached_pairs)(self._read_example)
        for index in range(min(len(self._pairs or ()), data.cached_pairs)):
            self._real_example(index)

    @torch.no_grad()
    def batch(self, seed: int) -> Batch:
        chance, generator = random.Random(seed), self._generator(seed)
        width, height = chance.choice(self._data.sizes)
        count = max(1, self._data.pixels_per_batch // (width * height))
        frames = []
        if self._pairs:
            real_share = 1.0 if self._simulated is None else self._data.real_share
            real_count = int(count * real_share + chance.random())
            drawn = chance.choices(range(len(self._pairs)), k=real_count)
            frames = [self._real_example(index) for index in drawn]
        height = self._fit(min([height, *(frame.shape[2] for frame in frames)]))
        width = self._fit(min([width, *(frame.shape[3] for frame in frames)]))
        examples = [self._crop(frame, height, width, chance, generator) for frame in frames]
        if self._simulated is not None and len(frames) < count:
            pairs = self._simulated.batch(count - len(frames), height, width, generator)
            examples.append(self._example(*pairs))
        estimate, clean, *earlier = torch.cat(examples).split(3, dim=1)
        batch = {"estimate": estimate, "clean": clean}
        batch |= {f"earlier{number}": frame for number, frame in enumerate(earlier)}
        if self._weights.cards and self._simulated and self.network.keeps_flat_estimates:
            colours = torch.rand(*_CARDS[:2], 1, 1, generator=generator, device=self._device)
            batch["cards"] = (1.2 * colours).clamp_max(1).expand(_CARDS)
        return {name: x.contiguous(memory_format=torch.channels_last) for name, x in batch.items()}

    def loss(self, batch: Batch) -> Mapping[str, Tensor]:
        earlier = [frame for name, frame in batch.items() if name.startswith("earlier")]
        prediction = self.network.refine_after(earlier, batch["estimate"])
        losses = restoration_losses(prediction, batch["clean"], self._weights)
        if (cards := batch.get("cards")) is not None:
            # Zero padding leaves a pattern on a few pixels at the border, which PSNR hardly sees.
            losses["card_loss"] = peak_loss(self.network.refine(cards).images[0], cards)
            losses["loss"] = losses["loss"] + self._weights.cards * losses["card_loss"]
        return losses

    def validate(self) -> Mapping[str, float]:
        """Mean PSNR over RGB, with peak 1, of the clipped picture in the camera's own curve."""
        scores = defaultdict(list)
        for name, earlier, captured, clean in self._unseen_pairs():
            restored = self._encoded(self.network.restore(captured, earlier).clamp(0, 1))
            target = self._encoded(clean.clamp_max(1))
            for kind, picture in (("capture", self._encoded(captured)), ("psnr", restored)):
                scores[f"{name}_{kind}_db"].append(-psnr_loss(picture, target))
        means = {name: torch.stack(values).mean().item() for name, values in scores.items()}
        return means | ({SWAPPED: 1.0} if self._looks_swapped else {})

    def typical_captures(self) -> list[Tensor]:
        pairs = self._sample(self._simulated) if self._simulated else []
        if self._pairs:
            count = min(len(self._pairs), 2 if pairs else SAMPLE_FRAMES)
            pairs += [self._pairs.read(index, self._device) for index in range(count)]
        return [self._data.stored(captured[0]) for captured, _ in pairs]

    def _sample(self, scenes: SimulatedPairs) -> list[tuple[Tensor, Tensor]]:
        generators = map(self._generator, range(SAMPLE_FRAMES))
        return [scenes.batch(1, SAMPLE_HEIGHT, SAMPLE_WIDTH, generator) for generator in generators]

    def _encoded(self, light: Tensor) -> Tensor:
        return encode_srgb(light) if self._encoding == "srgb" else light

    def _some_pairs(self) -> Iterator[Pair]:
        if self._pairs:
            for index in range(min(len(self._pairs), SAMPLED_PAIRS)):
                planes = self._pairs.read(index, torch.device("cpu"))
                yield Pair(*(image[0].contiguous().numpy() for image in planes))

    def _unseen_pairs(self) -> Iterator[tuple[str, list[Tensor], Tensor, Tensor]]:
        for pair in self._held_out:
            yield "simulated", [], *pair
        if self._validation:
            for index in range(len(self._validation)):
                earlier = self._earlier(self._validation, index)
                yield "validation", earlier, *self._validation.read(index, self._device)

    @torch.no_grad()
    def _example(self, captured: Tensor, clean: Tensor) -> Tensor:
        return torch.cat([self.network.estimate(captured), clean], dim=1)

    def _read_example(self, index: int) -> Tensor:
        if not self._pairs:
            raise IndexError(index)
        captured, clean = self._pairs.read(index, self._device)
        if min(captured.shape[2:]) < self._size_multiple:
            raise FrameError(
                f"{self._pairs.sources[index].captured} is too small to train on; "
                f"each side needs {self._size_multiple} pixels"
            )
        return torch.cat([self._example(captured, clean), *self._earlier(self._pairs, index)], 1)

    def _earlier(self, pairs: PairFolder, index: int) -> list[Tensor]:
        return pairs.earlier(index, self._device) if self._remembers else []

    def _crop(
        self,
        frame: Tensor,
        height: int,
        width: int,
        chance: random.Random,
        generator: torch.Generator,
    ) -> Tensor:
        # Most crops keep each colour's place in the sensor's mosaic, which tells noise from detail.
        step = 2 if chance.random() < 0.75 else 1
        top = chance.randrange(0, frame.shape[2] - height + 1, step)
        left = chance.randrange(0, frame.shape[3] - width + 1, step)
        crop = frame[:, :, top : top + height, left : left + width]
        # Flipping copies, even along no axis, so the noise never reaches the cached frame.
        crop = crop.flip([_FLIP_AXES[flip] for flip in self._data.flips if chance.random() < 0.5])
        if self._data.noise:
            noise = torch.randn(1, 3, height, width, generator=generator, device=self._device)
            crop[:, :3] += self._data.noise * noise
        return crop

    def _fit(self, side: int) -> int:
        return max(side // self._size_multiple, 1) * self._size_multiple

    def _generator(self, seed: int) -> torch.Generator:
        return torch.Generator(self._device).manual_seed(seed)
