"""A file of a public model, from the Hugging Face hub or its cache."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

from course_utils import extras
from course_utils.interrupts import interruptible

#: Of huggingface_hub. A machine that has transformers 4 can have no later one.
_LOWEST = "0.36"
#: A smaller file comes too quickly to be worth a line.
_LARGE = 10**7
_REFUSALS = {
    401: "refused the login; if HF_TOKEN or a saved login is out of date, remove it",
    403: "forbids the download",
    404: "does not have {file}",
    429: "has had too many requests from this network; run this cell again in a few minutes",
}


class Unavailable(Exception):
    """Says why a trained model can't be had. It completes "..., because"."""


def download(model: str, name: str, extra: str) -> Path:
    """`extra` brings the hub's client. A file that is in the cache needs no network."""
    extras.fetch(extra)
    if find_spec("huggingface_hub") is None:
        raise Unavailable(f"huggingface_hub is not installed (it comes with the `{extra}` extra)")
    import huggingface_hub as client
    from huggingface_hub import constants

    if Version(client.__version__) < Version(_LOWEST):
        raise Unavailable(f"huggingface_hub is {client.__version__}, and {_LOWEST} is the lowest that works")
    if isinstance(cached := client.try_to_load_from_cache(model, name), str):
        return Path(cached)
    failure = "the model hub can't be reached"
    with interruptible(f"The download of {name} was interrupted. Run this cell again to start it anew."):
        try:
            with _quiet():
                # Offline, this fails at once, where the download would keep trying for far longer.
                url = client.hf_hub_url(model, name)
                size = client.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT).size or 0
                failure = f"the download of {name} failed; run this cell again to try once more"
                folder = Path(constants.HF_HUB_CACHE, f"models--{model.replace('/', '--')}")
                with _progress(name, size, folder) if size >= _LARGE else nullcontext():
                    return Path(client.hf_hub_download(model, name))
        except Exception as error:  # The client lets through the errors of whichever HTTP library it uses.
            raise Unavailable(_cause(error, f"{name} of {model}", failure)) from error


def _cause(error: BaseException, file: str, failure: str) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    if (response := getattr(error, "response", None)) is not None:
        status = response.status_code
        refusal = _REFUSALS.get(status, "is out of order; run this cell again later").format(file=file)
        return f"the model hub {refusal} (HTTP {status})"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set, and the model is not in the cache"
    if isinstance(error, errors.FileMetadataError):
        return "something other than the model hub answered, such as a network's login page"
    if "Timeout" in type(error).__name__:
        return (
            "the model hub did not answer in time; HF_HUB_ETAG_TIMEOUT and HF_HUB_DOWNLOAD_TIMEOUT allow more"
        )
    if isinstance(error, OSError) and error.strerror:
        return f"the model can't be saved in the hub's cache, which HF_HOME moves ({error})"
    return f"{failure} ({type(error).__name__}: {' '.join(str(error).split())[:160]})"


@contextmanager
def _quiet() -> Iterator[None]:
    """The client's bar is a widget, which a reopened notebook shows as an error. Its log advises a token."""
    from huggingface_hub import utils

    logger = logging.getLogger("huggingface_hub")
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        if not utils.are_progress_bars_disabled():
            stack.callback(utils.enable_progress_bars)
        utils.disable_progress_bars()
        yield


@contextmanager
def _progress(name: str, size: int, folder: Path) -> Iterator[None]:
    """One line of text, which follows the unfinished file in the model's folder of the cache."""
    done = threading.Event()

    def show(count: int) -> None:
        print(f"\rDownloading {name}: {count / 1e6:,.0f} of {size / 1e6:,.0f} MB", end="", flush=True)

    def follow() -> None:
        while not done.wait(0.5):
            with suppress(OSError, ValueError):  # It has not been made yet, or has just been moved.
                parts = map(Path.stat, folder.glob("blobs/*.incomplete"))
                show(max(parts, key=lambda part: part.st_mtime).st_size)

    show(0)
    (follower := threading.Thread(target=follow, daemon=True)).start()
    with ExitStack() as ending:
        ending.callback(print)
        try:
            yield
        finally:
            done.set()
            follower.join()
        show(size)
