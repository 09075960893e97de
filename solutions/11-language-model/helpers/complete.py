"""Continues a text with the exported model that lies beside this script. It compiles nothing.

python complete.py "The capital of France is" --tokens 20
"""

import argparse
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi
from safetensors.numpy import load_file


def main() -> None:
    parser = argparse.ArgumentParser(description="Continues a text with the exported model.")
    parser.add_argument("text")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add")
    given, here = parser.parse_args(), Path(__file__).resolve().parent

    library = tvm.runtime.load_module(str(here / "model.so"))
    decode = tvm.relax.VirtualMachine(library, tvm.cpu())["decode"]
    arrays = dict(sorted(load_file(here / "state.safetensors").items()))
    capacity = next(len(array) for name, array in arrays.items() if name.endswith(" cos"))
    state = tvm_ffi.Array(map(tvm.runtime.tensor, arrays.values()))

    if (here / "tokenizer.json").exists():
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(here / "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokens, as_text = tokenizer.encode(given.text, add_special_tokens=False).ids, tokenizer.decode
    else:  # The tiny model has a token for each ASCII character.
        tokens, as_text = (
            list(given.text.encode("ascii", "replace")),
            lambda tokens: repr(bytes(tokens))[2:-1],
        )
    length = len(tokens) + given.tokens
    if not tokens or not len(tokens) <= length <= capacity:
        parser.error(f"give a text that, with the new tokens, comes to at most {capacity} tokens")

    for position in range(length - 1):
        token, start = (tvm.runtime.tensor(np.array([n], "int32")) for n in (tokens[position], position))
        logits = decode(token, start, state)
        if position + 1 == len(tokens):
            tokens.append(int(logits.numpy().argmax()))
    print(as_text(tokens))


if __name__ == "__main__":
    main()
