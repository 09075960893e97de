"""A small Llama with random weights, saved as the model hub holds one."""

import json

import pytest
import torch
from safetensors.torch import save_file

from course_utils.llm import checkpoint
from course_utils.llm.checkpoint import END, START

SETTINGS = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 320,
    "rope_theta": 500,
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": True,
    "rope_scaling": None,
}


def small(vocabulary=320):
    return checkpoint.tiny(3, checkpoint.Config(2, 64, 128, 4, 2, vocabulary, theta=500.0))


def write(folder, model):
    """The model's three files, with a token for each byte."""
    tokenizers = pytest.importorskip("tokenizers")
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(letters)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([START, END])
    tokenizer.save(str(folder / checkpoint.TOKENIZER))
    (folder / checkpoint.CONFIG).write_text(json.dumps(SETTINGS | {"vocab_size": model.config.vocabulary}))
    weights = {checkpoint.published_name(k): torch.tensor(v).bfloat16() for k, v in model.weights.items()}
    save_file(weights, folder / checkpoint.WEIGHTS)
    return folder
