"""`restorer embed`."""

from pathlib import Path, PurePosixPath
from typing import Annotated

import typer
from typer import Argument, Option

from restorer.cli import options
from restorer.cli.console import print_line, print_warning
from restorer.errors import ExitCode, ScanError
from restorer.utils.escaping import format_csv
from restorer.utils.filesystem import check_output_path, write_atomically


def embed(
    image_directory: Annotated[
        Path, Argument(metavar="DIR", help="Images of the model's input size.")
    ],
    model_path: Annotated[
        Path, Option("--model", metavar="FILE", help="A latent, dense or shallow autoencoder.")
    ],
    output_path: Annotated[Path, Option("--out", metavar="FILE", help="The CSV file to write.")],
    plot: Annotated[
        bool, Option("--plot", help="Also write a PNG scatter plot, colored by directory.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Write each image's latent vector from an autoencoder."""
    import numpy as np

    from restorer.discovery import find_images
    from restorer.models.serialization import load_model
    from restorer.review.embedding import compute_embeddings
    from restorer.review.plots import plot_embedding

    image_paths = find_images(image_directory)
    plot_path = output_path.with_name(output_path.name.removesuffix(".csv") + ".png")
    for path in [output_path, plot_path] if plot else [output_path]:
        check_output_path(path, overwrite, [model_path, *image_paths.values()])
    embeddings = compute_embeddings(
        image_paths, load_model(model_path), lambda message: print_warning(f"failed {message}")
    )
    if not embeddings:
        raise ScanError(f"no image in {image_directory} could be encoded")
    vectors = np.stack(list(embeddings.values()))
    header = ["path", *(f"code_{index + 1}" for index in range(vectors.shape[1]))]
    rows = ([name, *vector] for name, vector in embeddings.items())
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_text(format_csv([header, *rows]), "utf-8")
    print_line(f"wrote {len(embeddings)} latent vectors to {output_path}")
    if plot:
        plot_embedding(plot_path, vectors, [str(PurePosixPath(name).parent) for name in embeddings])
        print_line(f"wrote {plot_path}")
    if len(embeddings) < len(image_paths):
        raise typer.Exit(ExitCode.FILE_FAILED)
