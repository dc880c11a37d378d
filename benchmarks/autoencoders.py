"""Each classic autoencoder against restorer's U-Net, on the same images, noise and loss.

python benchmarks/autoencoders.py MNIST_IDX MEDICAL_MNIST_DIRECTORY OUTPUT_DIRECTORY [ARCH ...]
"""

import subprocess
import sys
from pathlib import Path

from restorer.models.serialization import WEIGHTS_DIRECTORY, load_model

# Epochs for the classic autoencoder and for the U-Net. The longest recipes are truncated.
EPOCH_COUNTS = {
    "transposed": (2, 1),
    "pooled": (5, 1),
    "shallow": (4, 1),
    "dense": (20, 1),
    "stacked": (30, 5),
}
TASK_KEYS = ("noise", "clip_noise", "loss")


def train_model(recipe, data_path, epoch_count, model_path):
    arguments = ["--arch", recipe, "--clean", data_path, "--epochs", epoch_count]
    arguments += ["--out", model_path, "--plots"]
    subprocess.run(["restorer", "train", *map(str, arguments)], check=True, capture_output=True)
    scores = load_model(model_path).card.scores
    print(
        f"{model_path.stem:20} {epoch_count:2} epochs {scores['seconds']:4.0f} s",
        f"loss {scores['validation_loss']:.4f}  {scores['held_out_psnr']:.2f} dB",
        flush=True,
    )


def write_unet_recipe(classic_name, path):
    """The U-Net's recipe, with the noise and loss of a classic autoencoder's."""
    unet_lines, classic_lines = (
        (WEIGHTS_DIRECTORY / f"classics/{name}.toml").read_text().splitlines()
        for name in ("unet", classic_name)
    )
    lines = [line for line in unet_lines if not line.startswith(TASK_KEYS)]
    lines += [line for line in classic_lines if line.startswith(TASK_KEYS)]
    path.write_text("\n".join(lines))
    return path


if __name__ == "__main__":
    mnist_path, medical_mnist_path, output_directory = map(Path, sys.argv[1:4])
    for name in sys.argv[4:] or EPOCH_COUNTS:
        data_path = medical_mnist_path if name == "stacked" else mnist_path
        classic_epochs, unet_epochs = EPOCH_COUNTS[name]
        train_model(name, data_path, classic_epochs, output_directory / f"{name}.safetensors")
        recipe = write_unet_recipe(name, output_directory / f"unet-{name}.toml")
        train_model(recipe, data_path, unet_epochs, output_directory / f"unet-{name}.safetensors")
