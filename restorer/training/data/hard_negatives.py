"""Hard negative mining: crops of clean images in which a repairer detects defects."""

from collections.abc import Callable

from torch import Tensor

from restorer.array_types import FloatArray
from restorer.training.data.image_pool import ImagePool
from restorer.training.data.sampling import Sampler

_SEARCH_SIZE, _CROP_SIZE = 256, 160
_LOGIT_THRESHOLD = 0.0


def mine_hard_negatives(
    compute_logits: Callable[[Tensor, Sampler], Tensor],
    pool: ImagePool,
    batch_count: int,
    sampler: Sampler,
) -> list[FloatArray]:
    """A crop around the highest logit of each searched window that exceeds the threshold."""
    crops = []
    for _ in range(batch_count):
        images = pool.sample_crops(sampler, _SEARCH_SIZE)
        logits, offsets = compute_logits(images, sampler).flatten(1).max(1)
        for index in (logits > _LOGIT_THRESHOLD).nonzero()[:, 0].tolist():
            top, left = (
                min(max(position - _CROP_SIZE // 2, 0), _SEARCH_SIZE - _CROP_SIZE)
                for position in divmod(int(offsets[index]), _SEARCH_SIZE)
            )
            crop = images[index, top : top + _CROP_SIZE, left : left + _CROP_SIZE]
            crops.append(crop.half().cpu().numpy())
    return crops
