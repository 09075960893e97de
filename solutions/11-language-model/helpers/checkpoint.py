"""The sizes, weights and tokenizer of SmolLM2, from the model hub or a folder, or of a tiny seeded model."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from course_utils.authoring import extras, hub

from .config import Config, read_config, read_json
from .tokens import Letters, Tokenizer, Trained

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG, TOKENIZER, WEIGHTS = FILES = ("config.json", "tokenizer.json", "model.safetensors")
#: Takes the place of the weights where they are split among several files, and lists those.
INDEX = f"{WEIGHTS}.index.json"
#: Names a folder that holds the model's files, or is `tiny` for the tiny model and no network.
VARIABLE = "LOOPCRAFT_LLM"

TINY = Config(layers=2, width=192, hidden=256, heads=6, kv_heads=2, vocabulary=128)


@dataclass(frozen=True)
class Checkpoint:
    """`weights` has a float32 array for each name of `config.shapes()`."""

    config: Config
    weights: Mapping[str, np.ndarray]
    tokenizer: Tokenizer
    is_trained: bool


def tiny(seed: int = 0, config: Config = TINY) -> Checkpoint:
    """A model of SmolLM2's architecture with random weights, which needs no files."""
    rng, weights = np.random.default_rng(seed), {}
    for name, shape in config.shapes().items():
        values = rng.standard_normal(shape, dtype=np.float32)
        # A norm's weights are far from 1, so that leaving them out shows.
        weights[name] = values * shape[1] ** -0.5 if len(shape) == 2 else np.exp(values / 4)
    return Checkpoint(config, weights, Letters(), is_trained=False)


def load_checkpoint(folder: str | Path | None = None) -> Checkpoint:
    """The model in `folder`, or in the one that LOOPCRAFT_LLM names, or SmolLM2 from the hub or its cache.

    It prints which. Offline, or without the `llm` extra, it gives the tiny model. An unfit folder raises.
    """
    folder = folder or os.environ.get(VARIABLE)
    try:
        if folder == "tiny":
            raise hub.Unavailable("it was asked for")
        extras.fetch("llm")
        if find_spec("tokenizers") is None:
            raise hub.Unavailable("tokenizers is not installed (it comes with the `llm` extra)")
        if folder:
            paths = _in_folder(Path(folder).expanduser())
        else:
            paths = [hub.download(MODEL, name, "llm") for name in FILES]
    except hub.Unavailable as reason:
        print(
            f"This is the tiny model with random weights, because {reason}. It writes nonsense, and every "
            f"exercise still works. For a trained one, pass a folder with the files of {MODEL}."
        )
        return tiny()
    weights, tokenizer = _Weights(paths[2], read_config(paths[0])), Trained(paths[1], _end_tokens(paths[0]))
    config = weights.config
    if tokenizer.size > config.vocabulary:
        raise ValueError(f"{paths[1]} has more tokens than the model's {config.vocabulary}: it is another's.")
    print(f"This is {f'the model in {folder}' if folder else MODEL}.")
    return Checkpoint(config, weights, tokenizer, is_trained=True)


def _in_folder(folder: Path) -> list[Path]:
    is_split = (folder / INDEX).is_file() and not (folder / WEIGHTS).is_file()
    paths = [folder / name for name in (CONFIG, TOKENIZER, INDEX if is_split else WEIGHTS)]
    if absent := [path.name for path in paths if not path.is_file()]:
        raise FileNotFoundError(
            f"{folder} has no {absent[0]}. It should hold the {', '.join(FILES)} of {MODEL}."
        )
    if (adapter := folder / "adapter_config.json").is_file():
        raise ValueError(f"{adapter} describes an adapter, which this lesson can't apply. Merge it in first.")
    return paths


def _end_tokens(config: Path) -> list[int]:
    """Those at which transformers stops writing."""
    own = config.with_name("generation_config.json")
    found = read_json(own if own.is_file() else config).get("eos_token_id")
    return [token for token in (found if isinstance(found, list) else [found]) if isinstance(token, int)]


_PUBLISHED = {
    "embedding": "embed_tokens",
    "norm": "norm",
    "attention_norm": "input_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "output": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}


def published_name(name: str) -> str:
    """What a weight is called in a model's file."""
    if name == "head":
        return "lm_head.weight"
    layer, _, part = name.rpartition(".")
    return f"model.{f'layers.{layer}.' if layer else ''}{_PUBLISHED[part]}.weight"


@dataclass(frozen=True)
class _Stored:
    path: Path
    key: str
    shape: tuple[int, ...]
    dtype: str

    def read(self) -> np.ndarray:
        with safe_open(self.path, "pt") as file:  # NumPy has no bfloat16.
            return file.get_tensor(self.key).float().numpy()


def _stored_in(path: Path) -> Iterator[_Stored]:
    if path.name == INDEX:
        if not isinstance(shards := read_json(path).get("weight_map"), dict):
            raise ValueError(f"{path} is cut off or damaged. Fetch it again.")
        for name in sorted(set(shards.values())):
            if not (path.parent / name).is_file():
                raise FileNotFoundError(f"{path.parent} has no {name}, which its {INDEX} lists.")
            yield from _stored_in(path.parent / name)
        return
    try:
        with safe_open(path, "pt") as file:
            for key in file.keys():  # noqa: SIM118
                part = file.get_slice(key)
                yield _Stored(path, key, tuple(part.get_shape()), part.get_dtype())
    except SafetensorError:
        raise ValueError(
            f"{path} is cut off or damaged, at {path.stat().st_size:,} bytes. Delete {path.resolve()}, "
            "and download it again."
        ) from None


class _Weights(Mapping[str, np.ndarray]):
    """Reads a weight each time that it is asked for, so that the whole model is never in memory as floats."""

    def __init__(self, path: Path, config: Config) -> None:
        # Older files also hold the rotary speeds, which transformers works out anew, as we do.
        found = {one.key: one for one in _stored_in(path) if not one.key.endswith("rotary_emb.inv_freq")}
        embedding, head = map(published_name, ("embedding", "head"))
        if config.is_tied and head in found:
            # As in transformers, either of a tied pair stands for both, and two that differ are not tied.
            if embedding not in found or np.array_equal(found[embedding].read(), found[head].read()):
                found[embedding] = found.pop(head)
            else:
                config = replace(config, is_tied=False)
        self.config, self._stored = config, {}
        for name, shape in config.shapes().items():
            one = self._stored[name] = found.pop(key := published_name(name), None)
            if one is None or one.shape != shape:
                raise ValueError(f"{path} does not fit its {CONFIG}: it has no {key} of shape {shape}.")
            if one.dtype not in ("BF16", "F16", "F32", "F64"):
                raise ValueError(
                    f"{path} holds {key} as {one.dtype}, and this lesson needs floats of 16 bits or more."
                )
        if found:
            raise ValueError(f"{path} does not fit its {CONFIG}: the model has no place for {min(found)}.")

    def __getitem__(self, name: str) -> np.ndarray:
        return self._stored[name].read()

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)
