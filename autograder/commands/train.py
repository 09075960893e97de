"""`loopcraft train`"""

import io
import shutil
import tempfile
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import click

from autograder import store


@click.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option("--download", type=click.Choice(["mnist", "fashion-mnist"]), help="Fetch this data set first.")
@click.option("--mirror", metavar="URL", help="Download from the folder at this address instead.")
@click.option(
    "--out", type=click.Path(dir_okay=False, path_type=Path), help="Write the weights here instead."
)
@click.option("--epochs", type=click.IntRange(min=1), default=3, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32), default=0, show_default=True)
def command(
    folder: Path | None, download: str | None, mirror: str | None, out: Path | None, epochs: int, seed: int
) -> None:
    """Remake the network's weights from a FOLDER of IDX files, or from a download.

    The course's weights are replaced, and the old ones kept beside them as a .bak file. With other images
    than the course's own, such as Fashion-MNIST, the 5,000 that the lessons show are replaced as well.
    """
    if mirror and not download:
        raise click.UsageError("--mirror needs --download, which says whose checksums to expect.")
    if folder is None and download is None:
        raise click.UsageError("Give a folder of IDX files, or --download mnist.")
    folder = folder or Path(".loopcraft", "downloads", str(download))
    if not download and not folder.is_dir():
        raise click.UsageError(f"There is no folder {folder}.")

    import numpy as np
    from rich.progress import Progress
    from safetensors.numpy import save

    from autograder.training import DataError, fit, idx
    from autograder.training import download as downloads
    from course_utils import data

    destination = out or data.WEIGHTS_FILE
    files: dict[Path, bytes] = {}
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=destination.parent).close()  # Fail before the training, not after it.
        with Progress() as progress:
            if download:
                source = downloads.SOURCES[download]
                downloads.download(source._replace(url=mirror or source.url), folder, progress)
            everything, test = idx.read_folder(folder)
            train = fit.without_course_sample(everything)
            if out is None and len(everything.labels) < 2 * fit.SAMPLE_SIZE:
                raise DataError(
                    f"{len(everything.labels):,} training images are too few to replace the course's "
                    f"weights, which takes {2 * fit.SAMPLE_SIZE:,}. To train on them, use --out FILE."
                )
            if not len(train.labels):
                raise DataError(f"{folder} holds only the images that the lessons keep out of training.")
            if out is None and len(train.labels) == len(everything.labels):
                train, sample = fit.split_off_sample(everything, seed)
                packed = io.BytesIO()
                np.savez_compressed(packed, images=sample.images, labels=sample.labels)
                files[data.DIGITS_FILE] = packed.getvalue()
            weights = fit.fit(train, epochs, seed, progress)
        accuracy = fit.accuracy(weights, test)
        facts = {"images": len(train.labels), "epochs": epochs, "seed": seed, "test_accuracy": accuracy}
        files[destination] = save(weights, {name: str(value) for name, value in facts.items()})
        _replace(files)
    except OSError as error:
        raise DataError(f"Can't write {error.filename or destination}: {error.strerror}.") from error
    click.echo(f"Accuracy on the {len(test.labels):,} test images: {accuracy:.2%}. Wrote {destination}")
    if data.DIGITS_FILE in files:
        click.echo(f"The lessons now show these images: credit them in {destination.with_name('NOTICE.md')}")


def _replace(files: dict[Path, bytes]) -> None:
    """Writes them all in full before any takes an old one's place."""
    with ExitStack() as drafts:
        for path, content in files.items():
            drafts.enter_context(store.replacing(path)).write_bytes(content)
            if path.exists():  # An earlier copy may be all that is left of the course's own file.
                names = (Path(f"{path}{f'.{number}' if number > 1 else ''}.bak") for number in count(1))
                shutil.copy2(path, next(name for name in names if not name.exists()))
