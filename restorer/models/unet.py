"""The conditional U-Net that denoisers and repairers use."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

# Activations are clamped in training too, so int8 quantization needs no calibration.
_MAX_ACTIVATION = 8.0
_EMBEDDING_SIZE = 96


def _clamp_activations(features: Tensor, min_value: float = -_MAX_ACTIVATION) -> Tensor:
    if torch.compiler.is_exporting():  # TensorRT's lowering would compute hardtanh in fp32
        return features.clamp(min_value, _MAX_ACTIVATION)
    return functional.hardtanh(features, min_value, _MAX_ACTIVATION)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1)
        self.conv2.weight.data *= 0.3

    def forward(self, features: Tensor) -> Tensor:
        hidden = _clamp_activations(self.conv1(features), min_value=0.0)
        return _clamp_activations(features + self.conv2(hidden))


class PointwiseLinear(nn.Linear):
    """A linear layer that runs as a 1 x 1 convolution, so that engines insert no layout change."""

    def forward(self, embedding: Tensor) -> Tensor:
        return functional.conv2d(embedding, self.weight[:, :, None, None], self.bias)


def _build_stage(width: int, block_count: int) -> nn.Sequential:
    return nn.Sequential(*(ResidualBlock(width) for _ in range(block_count)))


class UNet(nn.Module):
    """Convolutions and clamps, starting at half resolution.

    There is no normalization layer and no global pooling, so the receptive field is bounded and
    tiling does not change the output. The condition modulates each channel at each scale (FiLM).
    `widths` and the depths give the channel count and the residual block count of each scale.
    """

    def __init__(
        self,
        widths: Sequence[int],
        encoder_depths: Sequence[int],
        decoder_depths: Sequence[int],
        condition_size: int,
        in_channels: int = 1,
        out_channels: int = 1,
    ) -> None:
        super().__init__()
        width_pairs = list(pairwise(widths))
        self.head = nn.Conv2d(4 * in_channels, widths[0], 3, padding=1)
        self.encoders = nn.ModuleList(map(_build_stage, widths, encoder_depths))
        self.downsamplers = nn.ModuleList(
            nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in width_pairs
        )
        self.upsamplers = nn.ModuleList(
            nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in width_pairs
        )
        self.decoders = nn.ModuleList(map(_build_stage, widths, decoder_depths))
        self.tail = nn.Conv2d(widths[0], 4 * out_channels, 3, padding=1)
        self.condition_mlp = nn.Sequential(
            nn.Linear(condition_size, _EMBEDDING_SIZE),
            nn.ReLU(),
            nn.Linear(_EMBEDDING_SIZE, _EMBEDDING_SIZE),
            nn.ReLU(),
        )
        self.film_scales = nn.ModuleList(PointwiseLinear(_EMBEDDING_SIZE, each) for each in widths)
        self.film_shifts = nn.ModuleList(PointwiseLinear(_EMBEDDING_SIZE, each) for each in widths)
        for parameter in [*self.film_scales.parameters(), *self.tail.parameters()]:
            parameter.data *= 0.1
        self.head.weight.data *= 0.5

    def forward(self, tiles: Tensor, condition: Tensor) -> Tensor:
        """Map (batch, in_channels, height, width) to (batch, out_channels, height, width).

        `condition` is (batch, condition_size). Height and width are multiples of 2 ** len(widths).
        """
        embedding = self.condition_mlp(condition)[:, :, None, None]
        # The head convolves 2 x 2 pixel blocks. Shuffling its kernel is cheaper than
        # unshuffling the input.
        kernel = functional.pixel_shuffle(self.head.weight, 2)
        features = functional.conv2d(tiles, kernel, self.head.bias, stride=2, padding=2)
        features, skips = features.contiguous(memory_format=torch.channels_last), []
        for index, encoder in enumerate(self.encoders):
            if index:
                skips.append(features)
                features = self.downsamplers[index - 1](features)
            scale, shift = self.film_scales[index](embedding), self.film_shifts[index](embedding)
            features = encoder(_clamp_activations(features * (1 + scale) + shift))
        for index in reversed(range(len(skips))):
            features = _clamp_activations(self.upsamplers[index](features) + skips[index])
            features = self.decoders[index](features)
        return functional.pixel_shuffle(self.tail(features), 2)
