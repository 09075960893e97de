"""Reads a model's sizes, weights and tokenizer from the model hub or a folder, or makes a tiny model."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import SafetensorError, safe_open

from course_utils import extras, hub

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONFIG, TOKENIZER, WEIGHTS = FILES = ("config.json", "tokenizer.json", "model.safetensors")
#: Where the weights are split among several files, this one lists those.
INDEX = f"{WEIGHTS}.index.json"
#: This variable names a folder that holds the model's files, or is `tiny` for the tiny model and no network.
VARIABLE = "LOOPCRAFT_LLM"
#: The marks around each message of a conversation.
START, END = "<|im_start|>", "<|im_end|>"


@dataclass(frozen=True)
class Config:
    """The sizes of a Llama. `hidden` is the feed-forward layer's width, and `theta` the rotary base."""

    layers: int
    width: int
    hidden: int
    heads: int
    kv_heads: int
    vocabulary: int
    theta: float = 100_000.0
    epsilon: float = 1e-5
    is_tied: bool = True  #: Whether the embedding also gives the logits. Otherwise a matrix `head` does.

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def head(self) -> str:
        """The name of the matrix that gives the logits."""
        return "embedding" if self.is_tied else "head"

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Gives the shape of each weight, by name. A matrix is (outputs, inputs)."""
        width, hidden, kv_width = self.width, self.hidden, self.kv_heads * self.head_size
        layer = {
            "attention_norm": (width,),
            "query": (width, width),
            "key": (kv_width, width),
            "value": (kv_width, width),
            "output": (width, width),
            "mlp_norm": (width,),
            "gate": (hidden, width),
            "up": (hidden, width),
            "down": (width, hidden),
        }
        layers = {f"{n}.{name}": shape for n in range(self.layers) for name, shape in layer.items()}
        table = (self.vocabulary, width)
        return {"embedding": table, **layers, "norm": (width,), self.head: table}


TINY = Config(layers=2, width=192, hidden=256, heads=6, kv_heads=2, vocabulary=128)


class Tokenizer(Protocol):
    start: int
    end: int
    ends: frozenset[int]  #: Each token that ends a reply. `end` is one of them.
    path: Path | None  #: Its file, if it has one.

    def encode(self, text: str) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...


class Trained:
    """The tokenizer that a model was trained with."""

    def __init__(self, path: Path, ends: Iterable[int] = ()) -> None:
        import tokenizers

        self.path: Path | None = path
        try:
            self._inner = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises nothing narrower.
            raise ValueError(f"{path} is cut off or is no tokenizer ({error}). Fetch it again.") from None
        start, end = self._inner.token_to_id(START), self._inner.token_to_id(END)
        if start is None or end is None:
            raise ValueError(f"{path} has no tokens {START} and {END}, which this lesson's chat relies on.")
        self.start, self.end, self.ends = start, end, frozenset({end, *ends})
        self.size: int = self._inner.get_vocab_size()
        self._inner.encode_special_tokens = True  # A mark that the user types is only text.
        # transformers leaves the settings of its last call in the file.
        self._inner.no_padding()
        self._inner.no_truncation()

    def encode(self, text: str) -> list[int]:
        return self._inner.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._inner.decode([int(token) for token in tokens])


class Letters:
    """The tiny model's tokenizer: a token for each ASCII character."""

    start, end, ends = 1, 2, frozenset({2})
    path: Path | None = None

    def encode(self, text: str) -> list[int]:
        return list(text.encode("ascii", "replace"))

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(chr(token) if chr(token).isprintable() else "·" for token in tokens)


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
    """Loads the model in `folder`, or in the one that LOOPCRAFT_LLM names, or else SmolLM2 from the hub.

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
    weights, tokenizer = _Weights(paths[2], _read_config(paths[0])), Trained(paths[1], _end_tokens(paths[0]))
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
    """Gives the tokens at which transformers stops writing."""
    own = config.with_name("generation_config.json")
    found = _read_json(own if own.is_file() else config).get("eos_token_id")
    return [token for token in (found if isinstance(found, list) else [found]) if isinstance(token, int)]


_SIZES = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "hidden": "intermediate_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "vocabulary": "vocab_size",
}
_PLAIN_ROTARY = (("rope_type", "default"), ("type", "default"), ("partial_rotary_factor", 1))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise ValueError(f"{path} is cut off or damaged. Fetch it again.") from None


def _read_config(path: Path) -> Config:
    found = _read_json(path)
    if (kind := found.get("model_type")) != "llama":
        raise ValueError(
            f"{path} describes a model of the type {kind!r}, and this lesson builds only 'llama'."
        )
    # What transformers assumes of a Llama whose file is silent.
    defaults: dict[str, Any] = {"tie_word_embeddings": False, "rms_norm_eps": 1e-6, "rope_theta": 10_000.0}
    defaults["num_key_value_heads"] = found.get("num_attention_heads")
    # Older files keep the rotary settings under the first of these names, and newer ones under the second.
    key = "rope_scaling" if found.get("rope_scaling") else "rope_parameters"
    rotary = found.get(key) or {}
    if not isinstance(rotary, dict) or any(
        name != "rope_theta" and (name, value) not in _PLAIN_ROTARY for name, value in rotary.items()
    ):
        raise ValueError(
            f"{path} has {key} = {json.dumps(rotary):.200}, and this lesson implements only the rope_type "
            '"default", with no scaling.'
        )
    given = found | rotary
    found = defaults | {key: value for key, value in given.items() if value is not None}
    for key in (*_SIZES.values(), "rope_theta", "rms_norm_eps"):
        kinds = (int,) if key in _SIZES.values() else (int, float)
        if type(found.get(key)) not in kinds or not found[key] > 0:
            raise ValueError(f"{path} gives {found.get(key)!r} for {key}, where a positive number belongs.")
    sizes = {name: found[key] for name, key in _SIZES.items()}
    theta, epsilon = float(found["rope_theta"]), float(found["rms_norm_eps"])
    config = Config(**sizes, theta=theta, epsilon=epsilon, is_tied=bool(found["tie_word_embeddings"]))
    _refuse_other_settings(path, found, config)
    return config


def _refuse_other_settings(path: Path, found: dict[str, Any], config: Config) -> None:
    """With any of these changed the weights would load, and the model would be wrong."""
    implemented = {
        "hidden_act": "silu",
        "attention_bias": False,
        "mlp_bias": False,
        "rope_interleaved": False,
        "partial_rotary_factor": 1.0,
        "head_dim": config.head_size,
        "is_causal": True,
        "sliding_window": None,
        "attention_chunk_size": None,
        "layer_types": ["full_attention"] * config.layers,
        "per_layer_config": None,
        "quantization_config": None,
        "transformers_weights": None,
    }
    for key, value in implemented.items():
        if found.get(key, value) != value:
            raise ValueError(
                f"{path} has {key} = {json.dumps(found[key]):.60}, and this lesson implements only "
                f"{json.dumps(value):.60}."
            )
    if config.width % (2 * config.heads) or config.heads % config.kv_heads:
        raise ValueError(
            f"{path} has {config.heads} heads and {config.kv_heads} key heads, which don't divide a width of "
            f"{config.width} into equal groups of heads of an even size."
        )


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
    """Gives the name that a weight has in a model's file."""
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
        if not isinstance(shards := _read_json(path).get("weight_map"), dict):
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
            one = found.pop(key := published_name(name), None)
            if one is None or one.shape != shape:
                raise ValueError(f"{path} does not fit its {CONFIG}: it has no {key} of shape {shape}.")
            if one.dtype not in ("BF16", "F16", "F32", "F64"):
                raise ValueError(
                    f"{path} holds {key} as {one.dtype}, and this lesson needs floats of 16 bits or more."
                )
            self._stored[name] = one
        if found:
            raise ValueError(f"{path} does not fit its {CONFIG}: the model has no place for {min(found)}.")

    def __getitem__(self, name: str) -> np.ndarray:
        return self._stored[name].read()

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)
