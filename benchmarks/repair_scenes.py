"""Damaged and undamaged scenes, for fitting and measuring the repairer's decision rule.

DATA_DIRECTORY holds `photos/`, `photos_lossy/`, `damage/opacity_train/` and
`damage/outlines_train.json.gz`, as for training; weights/README.md gives their sources.
"""

from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from common import generate_noise, read_image

from restorer.imaging.filters import blur
from restorer.training.data import synthetic_graphics, synthetic_images
from restorer.training.degradations.defect_masks import get_mask_generators, read_outlines

SIZE = 384
PAGE_GENERATORS = (
    synthetic_images.draw_printed_page,
    synthetic_images.draw_large_print,
    synthetic_images.draw_handwritten_page,
    synthetic_graphics.draw_small_print,
)
LOOKALIKE_GENERATORS = (
    synthetic_images.draw_lamps,
    synthetic_images.draw_fabric,
    synthetic_images.draw_twigs_and_wires,
    synthetic_images.draw_eyes_and_beads,
    synthetic_graphics.draw_chart,
)
# These kinds are denoised and scored against the noise-free image. The rest keep their grain.
DENOISED_KINDS = ("real_dust", "outlines")
SHARPENED_FRACTIONS = {"wear": 0.4, "sparse_dust": 0.3, "pages": 0.25, "lookalikes": 0.25}
WEAR_KINDS = ("wear", "wear", "abrasion", "abrasion", "scratches", "cracks", "dust", "real", "real")
SCENE_COUNTS = {
    "real_dust": 132,
    "outlines": 40,
    "sparse_dust": 60,
    "wear": 120,
    "dusty_marks": 60,
    "undamaged": 340,
    "pages": 160,
    "lookalikes": 60,
}


class SceneGenerator:
    """Each `draw_KIND(index)` returns (scan, expected), float32 (SIZE, SIZE) from 0 to 1."""

    def __init__(self, data_directory, seed):
        self.directory, self.rng = Path(data_directory), np.random.default_rng(seed)
        lossless = sorted((self.directory / "photos").rglob("*.[pw][ne][gb]*"))[::16]
        lossy = sorted((self.directory / "photos_lossy").rglob("*.webp"))
        self.validation_photos = 2 * lossless + lossy[::16]
        # False repairs are rare, so counting them takes more images than are held out.
        self.undamaged_photos = self.validation_photos + lossy[4::8] + lossy[8::16]
        self.outlines = read_outlines(self.directory / "damage/outlines_train.json.gz")
        self.mask_generators = get_mask_generators(self.outlines)

    @cached_property
    def opacity_maps(self):
        paths = sorted((self.directory / "damage/opacity_train").glob("*.png"))
        return [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]

    def iterate_scenes(self, step=1):
        """Yield (kind, scan, expected), for 1 / `step` of the scenes."""
        for kind, count in SCENE_COUNTS.items():
            for index in self.rng.permutation(count)[::step].tolist():
                images = getattr(self, f"draw_{kind}")(index)
                if self.rng.random() < SHARPENED_FRACTIONS.get(kind, 0):
                    images = self.sharpen(images)
                yield kind, *(image.clip(0, 1).astype(np.float32) for image in images)

    def sample_log_uniform(self, low, high):
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def crop_randomly(self, image, size):
        top, left = (self.rng.integers(extent - size + 1) for extent in image.shape)
        return np.ascontiguousarray(image[top : top + size, left : left + size])

    def load_photo(self, index, oversampled_probability=0.5, paths=None):
        paths = paths or self.validation_photos
        photo = read_image(paths[index % len(paths)]).astype(np.float32)
        size = SIZE // 2 if self.rng.random() < oversampled_probability else SIZE
        scale = max(self.rng.uniform(0.55, 1), (size + 1) / min(photo.shape))
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        crop = self.crop_randomly(cv2.resize(photo, None, None, scale, scale, method), size)
        return cv2.resize(crop, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC).clip(0, 1)

    def add_grain(self, image, min_sigma, max_sigma):
        sigma = self.sample_log_uniform(min_sigma, max_sigma)
        noise = generate_noise(image.shape, sigma, self.rng.uniform(0.4, 1.1), self.rng)
        return (image + noise * (0.35 + 1.3 * np.sqrt(image * (1 - image)))).clip(0, 1)

    def sharpen(self, images):
        """What a scanner's driver does to the scene, its grain and its defects alike."""
        sigma = self.sample_log_uniform(0.45, 1.4)
        amount = self.sample_log_uniform(0.4, 2) / sigma
        return [image + amount * (image - blur(image, sigma)) for image in images]

    def sample_real_dust(self, defect_fraction=1.0):
        opacity_map = self.opacity_maps[self.rng.integers(len(self.opacity_maps))]
        crop = self.crop_randomly(opacity_map, int(SIZE * self.rng.uniform(0.9, 3.3)))
        count, labels = cv2.connectedComponents((crop > 0).view(np.uint8))
        crop = crop * (self.rng.random(count) < defect_fraction)[labels] / np.float32(255)
        return cv2.resize(crop, (SIZE, SIZE), interpolation=cv2.INTER_AREA)

    def sample_drawn_mask(self, name):
        masks = [[self.mask_generators[name](self.rng) for _ in range(2)] for _ in range(2)]
        return self.crop_randomly(np.block(masks), SIZE) / np.float32(255)

    def composite(self, image, opacity, spread=0.04, light_probability=0.65):
        offset = abs(self.rng.normal(0, spread)) + 0.01
        intensity = 1 - offset if self.rng.random() < light_probability else offset
        return image + (intensity - image) * opacity

    def draw_real_dust(self, index):
        photo = self.load_photo(index)
        return self.composite(self.add_grain(photo, 2.5, 6), self.sample_real_dust()), photo

    def draw_outlines(self, index):
        photo, canvas = self.load_photo(3 * index, 0), np.zeros((4 * SIZE,) * 2, np.uint8)
        for choice in self.rng.choice(len(self.outlines), int(self.sample_log_uniform(15, 60))):
            points = self.outlines[choice] * self.rng.uniform(1.6, 3.2)
            points += self.rng.uniform(0, 4 * SIZE, 2)
            cv2.fillPoly(canvas, [points.astype(np.int32)], int(self.rng.uniform(150, 255)))
        opacity = cv2.resize(canvas, (SIZE, SIZE), interpolation=cv2.INTER_AREA) / np.float32(255)
        return self.composite(self.add_grain(photo, 5, 5), blur(opacity, 0.6)), photo

    def draw_sparse_dust(self, index):
        photo = self.add_grain(self.load_photo(2 * index), 1, 6)
        opacity = self.sample_real_dust(self.sample_log_uniform(0.02, 0.4))
        opacity = blur(opacity, self.sample_log_uniform(0.3, 1.1)) * self.rng.uniform(0.4, 1)
        return self.composite(photo, opacity, 0.15), photo

    def draw_wear(self, index):
        """A faded print with translucent specks, fibers, scratches or cracks."""
        photo = self.load_photo(index, 0.6) * self.rng.uniform(0.55, 0.8)
        scan = photo = self.add_grain(photo + self.sample_log_uniform(0.03, 0.2), 1, 7)
        for _ in range(1 + (index % 3 == 0)):
            name = self.rng.choice(WEAR_KINDS)
            if name == "real":
                opacity = self.sample_real_dust(self.sample_log_uniform(0.1, 1))
            else:
                opacity = self.sample_drawn_mask(name)
            opacity = blur(opacity, self.sample_log_uniform(0.3, 0.9)) * self.rng.uniform(0.3, 1)
            scan = self.composite(scan, opacity, 0.15, 0.8)
        return scan, photo

    def draw_dusty_marks(self, index):
        """Dust among marks that resemble it, where the density prior does most harm."""
        image = (self.draw_lookalikes if index % 2 else self.draw_pages)(index // 2)[0]
        opacity = self.sample_real_dust(self.sample_log_uniform(0.1, 1))
        return self.composite(image, opacity, 0.04, 0.6 * (index % 2)), image

    def draw_undamaged(self, index):
        photo = self.load_photo(index, 0.12, self.undamaged_photos)
        photo = self.add_grain(photo, 1, 6) if index % 3 == 0 else np.rint(photo * 255) / 255
        return photo, photo

    def draw_pages(self, index):
        page = PAGE_GENERATORS[index % len(PAGE_GENERATORS)](self.rng).clip(0, 1)
        return (self.add_grain(page, 2, 6),) * 2

    def draw_lookalikes(self, index):
        if index % 7 < len(LOOKALIKE_GENERATORS):
            image = LOOKALIKE_GENERATORS[index % 7](self.rng)
        else:
            marks = self.sample_drawn_mask("lettering" if index % 7 == 5 else "repeated_marks")
            marks = blur(marks, self.sample_log_uniform(0.4, 1.6))
            image = self.composite(self.load_photo(index, 1), marks, 0.2)
        return (self.add_grain(image.clip(0, 1), 1, 5),) * 2
