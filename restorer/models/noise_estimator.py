"""The set network that estimates a noise profile from the features of a scan's patches."""

from itertools import pairwise

import torch
from torch import Tensor, nn

_HEAD_COUNT = 4
_KNOT_FEATURE_COUNT = 9


def _build_mlp(*sizes: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise(sizes):
        layers += [nn.Linear(in_features, out_features), nn.SiLU()]
    return nn.Sequential(*layers[:-1])


class AttentionPool(nn.Module):
    """Multi-head attention pooling, from (batch, patch_count, width) to (batch, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.Linear(width, _HEAD_COUNT)
        self.output_mlp = _build_mlp(_HEAD_COUNT * width, 2 * width, width)

    def forward(self, embeddings: Tensor) -> Tensor:
        weights = (3 * self.attention(embeddings)).transpose(1, 2).softmax(-1)
        context: Tensor = self.output_mlp((weights @ embeddings).flatten(1))
        return context


class KnotAttentionPool(nn.Module):
    """Attention pooling around each knot of a curve or grid, which gives (batch, knot_count)."""

    def __init__(self, width: int, knot_count: int) -> None:
        super().__init__()
        self.projection = nn.Linear(width, _KNOT_FEATURE_COUNT)  # an attention logit, then values
        self.output_mlp = _build_mlp(
            knot_count * _KNOT_FEATURE_COUNT + width, 2 * width, knot_count
        )

    def forward(self, embeddings: Tensor, knot_weights: Tensor, context: Tensor) -> Tensor:
        projected = self.projection(embeddings)
        weights = (3 * projected[..., :1]).softmax(1) * knot_weights
        weight_sums = weights.sum(1)[..., None] + 1e-4
        means = weights.transpose(1, 2) @ projected[..., 1:] / weight_sums
        knot_features = torch.cat([means, weight_sums.log() / 4 + 1], -1)
        values: Tensor = self.output_mlp(torch.cat([knot_features.flatten(1), context], 1))
        return values


class NoiseEstimator(nn.Module):
    """A patch encoder, then two residual blocks that see a context pooled from all patches."""

    def __init__(
        self,
        feature_count: int,
        intensity_knot_count: int,
        spatial_knot_count: int,
        descriptor_size: int,
        width: int,
    ) -> None:
        super().__init__()
        self.patch_encoder = _build_mlp(feature_count, 2 * width, width)
        self.pools = nn.ModuleList(AttentionPool(width) for _ in range(3))
        self.context_blocks = nn.ModuleList(_build_mlp(2 * width, width, width) for _ in range(2))
        self.global_head = _build_mlp(width, 2 * width, descriptor_size + 1)
        self.intensity_head = KnotAttentionPool(width, intensity_knot_count)
        self.spatial_head = KnotAttentionPool(width, spatial_knot_count)

    def forward(
        self, features: Tensor, intensity_weights: Tensor, spatial_weights: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each input is (batch, patch_count, size), and each output is (batch, size).

        The weights are each patch's interpolation weights for the knots. Returns
        log(sigma / dynamic range) at each intensity knot, the zero-mean log gain at each spatial
        knot, and the spectrum descriptor.
        """
        embeddings = self.patch_encoder(features)
        context = self.pools[0](embeddings)
        for index, block in enumerate(self.context_blocks):
            repeated_context = context[:, None].expand_as(embeddings)
            embeddings = embeddings + block(torch.cat([embeddings, repeated_context], -1))
            context = context + self.pools[index + 1](embeddings)
        global_output = self.global_head(context)
        log_sigma = (
            global_output[:, :1] - 4 + self.intensity_head(embeddings, intensity_weights, context)
        )
        log_gain = 0.3 * self.spatial_head(embeddings, spatial_weights, context)
        return log_sigma, log_gain - log_gain.mean(1, keepdim=True), global_output[:, 1:] - 1.5
