"""The classic denoising autoencoders. Inputs and outputs are (batch, 1, height, width), 0 to 1."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from restorer.models.unet import UNet


class Autoencoder(nn.Module):
    def __init__(self, encoder: Sequence[nn.Module], decoder: Sequence[nn.Module]) -> None:
        super().__init__()
        self.encoder, self.decoder = nn.Sequential(*encoder), nn.Sequential(*decoder)

    def compute_logits(self, images: Tensor) -> Tensor:
        logits: Tensor = self.decoder(self.encoder(images))
        return logits

    def forward(self, images: Tensor) -> Tensor:
        return self.compute_logits(images).sigmoid()


def _build_convolution(in_channels: int, out_channels: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(in_channels, out_channels, 3, stride, padding=1), nn.ReLU()]


def _build_dense_layers(*sizes: int) -> list[nn.Module]:
    return [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]


def build_transposed() -> Autoencoder:
    encoder = [nn.Conv2d(1, 64, 3), nn.ReLU(), nn.Conv2d(64, 32, 3), nn.ReLU()]
    decoder = [nn.ConvTranspose2d(32, 32, 3), nn.ReLU(), nn.ConvTranspose2d(32, 64, 3), nn.ReLU()]
    for layer in encoder[::2] + decoder[::2]:
        nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")
    return Autoencoder(encoder, [*decoder, nn.Conv2d(64, 1, 3, padding=1)])


def build_pooled(widths: Sequence[int] = (32, 32)) -> Autoencoder:
    encoder, decoder = list[nn.Module](), list[nn.Module]()
    for in_channels, out_channels in pairwise([1, *widths]):
        encoder += [*_build_convolution(in_channels, out_channels), nn.MaxPool2d(2)]
    for in_channels, out_channels in pairwise([widths[-1], *reversed(widths)]):
        decoder += [*_build_convolution(in_channels, out_channels), nn.Upsample(scale_factor=2)]
    return Autoencoder(encoder, [*decoder, nn.Conv2d(widths[0], 1, 3, padding=1)])


def build_stacked() -> Autoencoder:
    return build_pooled((16, 32, 64))


def build_latent(input_size: Sequence[int], latent_size: int = 2) -> Autoencoder:
    widths, size = (1, 16, 32, 64), tuple(input_size)
    encoder, decoder = list[nn.Module](), list[nn.Module]()
    for in_channels, out_channels in pairwise(widths):
        output_padding: Any = [1 - length % 2 for length in size]
        encoder += _build_convolution(in_channels, out_channels, stride=2)
        upsampler = nn.ConvTranspose2d(out_channels, in_channels, 3, 2, 1, output_padding)
        decoder[:0] = [upsampler, nn.ReLU()]
        size = tuple(-(-length // 2) for length in size)
    shape = (widths[-1], *size)
    return Autoencoder(
        [*encoder, nn.Flatten(), nn.Linear(prod(shape), latent_size)],
        [*_build_dense_layers(latent_size, prod(shape)), nn.Unflatten(1, shape), *decoder[:-1]],
    )


def build_dense(input_size: Sequence[int], widths: Sequence[int] = (128, 64)) -> Autoencoder:
    sizes = (prod(input_size), *widths)
    return Autoencoder(
        [nn.Flatten(), *_build_dense_layers(*sizes)],
        [*_build_dense_layers(*reversed(sizes))[:-1], nn.Unflatten(1, (1, *input_size))],
    )


def build_shallow(input_size: Sequence[int]) -> Autoencoder:
    return build_dense(input_size, (256,))


class _UnconditionedUNet(UNet):
    def forward(self, tiles: Tensor) -> Tensor:  # type: ignore[override]
        return 4 * super().forward(2 * tiles - 1, torch.ones_like(tiles[:, 0, 0, :1]))


def build_plain_unet(
    widths: Sequence[int], encoder_depths: Sequence[int], decoder_depths: Sequence[int]
) -> Autoencoder:
    """restorer's U-Net with a constant condition, for comparison with the classic autoencoders."""
    unet = _UnconditionedUNet(widths, encoder_depths, decoder_depths, condition_size=1)
    return Autoencoder([unet], [])
