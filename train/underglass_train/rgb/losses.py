"""UCMNet's losses. Images are (N, 3, H, W), with full scale at 1; each loss is a scalar."""

import torch
from pydantic import Field, model_validator
from torch import Tensor

from underglass_train.recipe import Section
from underglass_train.rgb.layers import resize
from underglass_train.rgb.network import Prediction
from underglass_train.rgb.srgb import encode_srgb

CEILING_DB = 60.0
LEAST_LOG_UNCERTAINTY = -8.0
# Under a quarter of a level of 8 bits.
LEAST_ROUGHNESS = 8e-4
DIMMEST_LAMP = 1.5
PATTERN_BLOCK = 8
_FAINT_PATTERN = 0.03


class LossWeights(Section, frozen=True):
    """The `[loss]` table. The paper has psnr 0.5 and hf_udl 100, for its bounded uncertainty."""

    psnr: float = Field(default=1.0, ge=0)
    srgb_psnr: float = Field(default=0.0, ge=0)
    """PSNR after the sRGB curve, where an error in the dark counts as much as it shows."""
    l1: float = Field(default=0.0, ge=0)
    hf_udl: float = Field(default=0.5, ge=0)
    lamps: float = Field(default=5.0, ge=0)
    """How far a simulated lamp falls short of white. A squared error alone leaves it grey."""
    cards: float = Field(default=150.0, ge=0)
    """`peak_loss` on small flat frames, for a network whose inverse leaves them flat."""
    side_outputs: float = Field(default=1.0, ge=0)
    """Multiplies the weight of every level but the first, which is 1 / 2^level."""
    ceiling_db: float = Field(default=CEILING_DB, gt=0, le=120)
    """Beyond this PSNR a picture stops pulling harder, so that an easy one cannot steer a step."""

    @model_validator(mode="after")
    def _judges_the_picture(self) -> "LossWeights":
        if not (self.psnr or self.srgb_psnr or self.l1):
            raise ValueError("give psnr, srgb_psnr or l1 a weight")
        return self


def psnr_loss(image: Tensor, target: Tensor, ceiling_db: float = CEILING_DB) -> Tensor:
    """Minus the mean PSNR of the images, in dB."""
    squared_errors = (image - target).square().mean((1, 2, 3))
    return 10 * (squared_errors + 10 ** (-ceiling_db / 10)).log10().mean()


def peak_loss(image: Tensor, target: Tensor) -> Tensor:
    """The mean over the images of their error's 4-norm, in which the worst pixels count most."""
    errors = _forgive_overexposure(image.float(), target) - target
    return (errors.square().square().mean((1, 2, 3)) + 1e-16).pow(0.25).mean()


def pattern_errors(image: Tensor, target: Tensor) -> Tensor:
    """What SSIM's contrast and structure terms lack of 1, for the grey of each block of pixels.

    Beside one misplaced edge of a window, a squared error hardly notices a face wiped smooth.
    """

    def pattern(planes: Tensor) -> Tensor:
        blocks = torch.nn.functional.pixel_unshuffle(planes.mean(1, keepdim=True), PATTERN_BLOCK)
        return blocks - blocks.mean(1, keepdim=True)

    found, true = pattern(image), pattern(target)
    contrast = (found.square() + true.square()).mean(1, keepdim=True) + _FAINT_PATTERN**2
    return (found - true).square().mean(1, keepdim=True) / contrast


def hf_udl(image: Tensor, target: Tensor, log_uncertainty: Tensor) -> Tensor:
    """The high-frequency uncertainty-driven loss: exp(-s) |Laplacian of the error| + 2 s.

    It is least where exp(s) is half the expected size of the error's Laplacian. Where a picture is
    clipped that is 0, and s would fall until one wrong pixel made the loss explode. So the error
    has a floor, and exp(-s) goes on as a straight line below the best s for that floor.
    """
    if log_uncertainty.shape[2:] != image.shape[2:]:
        log_uncertainty = resize(log_uncertainty, image.shape[2:])
    roughness = laplacian(image - target).abs() + LEAST_ROUGHNESS
    bounded = log_uncertainty.clamp_min(LEAST_LOG_UNCERTAINTY)
    weight = (-bounded).exp() * (1 + bounded - log_uncertainty)
    return (roughness * weight).mean() + 2 * log_uncertainty.mean()


def laplacian(planes: Tensor) -> Tensor:
    """The 4-neighbour Laplacian, with the border repeated."""
    wide = torch.nn.functional.pad(planes, (1, 1, 1, 1), mode="replicate")
    across = wide[..., 1:-1, :-2] + wide[..., 1:-1, 2:]
    return across + wide[..., :-2, 1:-1] + wide[..., 2:, 1:-1] - 4 * planes


def restoration_losses(
    prediction: Prediction, scene: Tensor, weights: LossWeights, dimmest_lamp: float = DIMMEST_LAMP
) -> dict[str, Tensor]:
    """Each term at full size, unweighted, and "loss": the weighted sum over terms and levels.

    `scene` is the clean picture, which may run above full scale.
    """
    reported, clean = {}, scene.clamp_max(1)
    total = clean.new_zeros(())
    for level, image in enumerate(prediction.images):
        level_weight = weights.side_outputs / 2**level if level else 1.0
        if not level_weight:
            break
        target = resize(clean, image.shape[2:]) if level else clean
        image = _forgive_overexposure(image.float(), target)
        terms = {}
        if weights.psnr:
            terms["psnr"] = psnr_loss(image, target, weights.ceiling_db)
        if weights.srgb_psnr:
            terms["srgb_psnr"] = psnr_loss(
                encode_srgb(image), encode_srgb(target), weights.ceiling_db
            )
        if weights.l1:
            terms["l1"] = (image - target).abs().mean()
        if weights.hf_udl and level < len(prediction.log_uncertainties):
            terms["hf_udl"] = hf_udl(image, target, prediction.log_uncertainties[level].float())
        if weights.lamps and not level:
            terms["lamps"] = mean_where((target - image).relu(), scene > dimmest_lamp)
        for name, term in terms.items():
            total = total + level_weight * getattr(weights, name) * term
        if not level:
            reported = {f"{name}_loss": term for name, term in terms.items()}
    return {"loss": total} | reported


def mean_where(values: Tensor, counted: Tensor) -> Tensor:
    """Each frame weighs the same, unless it has next to nothing to count."""
    return ((values * counted).sum((1, 2, 3)) / (counted.sum((1, 2, 3)) + 100)).mean()


def _forgive_overexposure(image: Tensor, target: Tensor) -> Tensor:
    """Where the target is clipped, any value above it is right."""
    return image - (image - 1).relu() * (target >= 1)
