"""The sizes of a Llama, and how they are read from its config.json."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any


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
        """Of each weight, by name. A matrix is (outputs, inputs)."""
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


_SIZES = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "hidden": "intermediate_size",
    "heads": "num_attention_heads",
    "kv_heads": "num_key_value_heads",
    "vocabulary": "vocab_size",
}
_PLAIN_ROTARY = (("rope_type", "default"), ("type", "default"), ("partial_rotary_factor", 1))


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise ValueError(f"{path} is cut off or damaged. Fetch it again.") from None


def read_config(path: Path) -> Config:
    found = read_json(path)
    if (kind := found.get("model_type")) != "llama":
        raise ValueError(
            f"{path} describes a model of the type {kind!r}, and this lesson builds only 'llama'."
        )
    # What transformers assumes of a Llama whose file is silent.
    defaults = {"tie_word_embeddings": False, "rms_norm_eps": 1e-6, "rope_theta": 10_000.0}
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
    numbers = {"theta": float(found["rope_theta"]), "epsilon": float(found["rms_norm_eps"])}
    config = Config(**sizes, **numbers, is_tied=bool(found["tie_word_embeddings"]))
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
