"""Baseline denoisers, as functions of a float32 plane (0 to 1) and a sigma (0 to 255)."""

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn import functional


def _load_plain_network(path):
    """The authors' weights: 3 x 3 convolutions named w0, b0, w1, ..., with ReLU between."""
    weights, layers = np.load(path), []
    for index in range(len(weights) // 2):
        kernel, bias = (torch.from_numpy(weights[f"{prefix}{index}"]).float() for prefix in "wb")
        layer = nn.Conv2d(kernel.shape[1], kernel.shape[0], 3, padding=1)
        layer.load_state_dict({"weight": kernel, "bias": bias})
        layers += [layer, nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1]).to(memory_format=torch.channels_last)


def _wrap_for_planes(forward):
    @torch.inference_mode()
    def denoise_plane(plane, sigma):
        return forward(torch.from_numpy(plane)[None, None], sigma)[0, 0].numpy()

    return denoise_plane


def load_ffdnet(data_directory):
    network = _load_plain_network(data_directory / "peers/ffdnet_gray.npz")

    def forward(image, sigma):
        unshuffled = functional.pixel_unshuffle(image.mT, 2).mT
        stack = torch.cat([unshuffled, torch.full_like(unshuffled[:, :1], sigma / 255)], 1)
        return functional.pixel_shuffle(
            network(stack.contiguous(memory_format=torch.channels_last)).mT, 2
        ).mT

    return _wrap_for_planes(forward)


def load_dncnn(data_directory):
    network = _load_plain_network(data_directory / "peers/dncnn_blind.npz")
    return _wrap_for_planes(lambda image, sigma: image - network(image))


class _ResidualBlock(nn.Sequential):
    def __init__(self, width):
        first, second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
        super().__init__(first, nn.ReLU(inplace=True), second)

    def forward(self, features):
        return features + super().forward(features)


class _UNetLevel(nn.Sequential):
    def __init__(self, width):
        layers = [_ResidualBlock(width) for _ in range(4)]
        if width < 512:
            inner = [
                nn.Conv2d(width, 2 * width, 2, 2),
                _UNetLevel(2 * width),
                nn.ConvTranspose2d(2 * width, width, 2, 2),
            ]
            layers += inner + [_ResidualBlock(width) for _ in range(4)]
        super().__init__(*layers)

    def forward(self, features):
        return features + super().forward(features)


def build_drunet():
    """DRUNet's architecture with random weights, for timing only."""
    network = nn.Sequential(
        nn.Conv2d(2, 64, 3, padding=1), _UNetLevel(64), nn.Conv2d(64, 1, 3, padding=1)
    )
    network.to(memory_format=torch.channels_last)
    return _wrap_for_planes(lambda image, sigma: network(image.expand(-1, 2, -1, -1)))


def denoise_non_local_means(plane, sigma):
    pixels = np.rint(plane.clip(0, 1) * 255).astype(np.uint8)
    return cv2.fastNlMeansDenoising(pixels, None, sigma, 7, 21) / np.float32(255)
