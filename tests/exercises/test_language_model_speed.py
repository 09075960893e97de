"""The glue that makes a model of the lesson's solutions, its export, and the same weights for llama.cpp."""

import dataclasses
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from tvm import relax, s_tir, te

from benchmarks import llm, llm_peer
from course_utils import device
from course_utils.lessons.language_model.helpers import assembly
from course_utils.lessons.language_model.helpers.export import NoLinker, export
from course_utils.lessons.language_model.helpers.model import CompiledModel
from course_utils.llm import checkpoint, lowering, packing
from course_utils.llm.reference import TorchModel
from course_utils.speed.cpu import vector_unit
from course_utils.timing import run
from tests import llama_folder

TOP = Path(__file__).parents[2]
SMALL = checkpoint.tiny(1, checkpoint.Config(2, 64, 96, 4, 2, 128))
TOKENS = np.random.default_rng(0).integers(0, 128, 80).tolist()

parts = cache(llm.lesson_parts)


@cache
def model_at(bits):
    return CompiledModel(SMALL, parts(), bits, capacity=len(TOKENS))


def wanted_at(bits):
    """PyTorch's logits after each token, with the weights that quantising leaves."""
    weights = dict(SMALL.weights)
    for name, weight in weights.items():
        if weight.ndim == 2 and bits < 32:
            codes, scales = parts().quantise(weight, 8 if name == "embedding" else bits)
            weights[name] = codes * np.repeat(np.float32(scales), packing.GROUP, axis=1)
    return TorchModel(dataclasses.replace(SMALL, weights=weights)).feed(TOKENS, every=True)


def assert_follows_pytorch(model):
    # At 4 bits a step also rounds its inputs, which PyTorch does not.
    wanted, tolerance = wanted_at(model.bits), 0.1 if model.bits == 4 else 1e-3
    # A padded chunk, steps, a second turn, and one so near the end that a chunk would overrun the cache.
    for counts in ([12, 1, 1, 40, 26], [80], [33, 1]):
        model.reset()
        for count in counts:
            logits = model.feed(TOKENS[model.position : model.position + count])
            np.testing.assert_allclose(logits, wanted[model.position - 1], atol=tolerance)
    model.reset()
    np.testing.assert_allclose(model.feed(TOKENS[:20], every=True), wanted[:20], atol=tolerance)


@pytest.mark.parametrize("bits", [8, 4])
def test_any_way_of_feeding_a_text_gives_pytorchs_logits(bits):
    assert_follows_pytorch(model_at(bits))


@pytest.mark.whole_lessons
def test_the_oldest_cpu_of_this_kind_gives_the_same():
    assert_follows_pytorch(CompiledModel(SMALL, parts(), 4, len(TOKENS), target="llvm"))


@pytest.mark.whole_lessons
def test_a_model_needs_no_rounding_schedules_or_prefetching():
    plain = dataclasses.replace(parts(), schedule_decode=None, schedule_prompt=None)
    model = CompiledModel(SMALL, plain, 32, len(TOKENS), prefetch=False)
    assert_follows_pytorch(model)


@pytest.mark.whole_lessons
@pytest.mark.parametrize(
    "triple, cpu, instructions",
    [
        ("arm64-apple-macos", "apple-m1", ["prfm", "fmla"]),
        ("x86_64-linux-gnu", "haswell", ["prefetcht0", "vpmovsxbd", "vpmullw", "vfmadd"]),
    ],
)
def test_other_cpus_get_vector_code(triple, cpu, instructions):
    target = {"kind": "llvm", "mtriple": triple, "mcpu": cpu}
    module = assembly.assemble(parts(), SMALL.config, model_at(4).state, vector_unit(target).lanes)
    code = lowering.compile_module(module, target).mod.imports[0].inspect_source("asm")
    assert [name for name in instructions if name not in code] == []


@pytest.mark.parametrize("cpu", ["znver3", "znver4", "icelake-server"])
def test_decoding_keeps_its_unpacked_weights_in_registers(cpu):
    x, packed = te.placeholder((1, 576)), te.placeholder((4, 576, 32), "int8")
    scales = te.placeholder((4, 18, 32), "float16")
    product = parts().product(x, parts().unpack(packed, "float32"), scales)
    sch = s_tir.Schedule(te.create_prim_func([x, packed, scales, product]))
    parts().schedule_decode(sch)
    target = {"kind": "llvm", "mtriple": "x86_64-linux-gnu", "mcpu": cpu}
    code = lowering.compile_module(sch.mod, target).mod.inspect_source("asm")
    loops = code[code.index("vpmovsxbd") : code.rindex("vfmadd")]
    assert loops and re.findall(r"%[yz]mm\d+, -?\d*\(%rsp\)", loops) == []


def test_the_layers_share_their_kernels_and_prefetch_their_weights():
    deeper = checkpoint.tiny(1, dataclasses.replace(SMALL.config, layers=3))
    state = dict(packing.pack_weights(deeper, 8, parts().quantise, parts().pack_nibbles))
    module = assembly.assemble(parts(), deeper.config, state | assembly.blank_state(deeper.config, 80), 8)
    assert len(module.functions) == len(model_at(8).module.functions)
    assert "llvm.prefetch" in model_at(8).executable.mod.imports[0].inspect_source()


def test_the_largest_sum_of_a_group_fits_in_int16():
    """Every code is -8 and every input rounds to 127; then every input is 0."""
    for value in (3.0, 0.0):
        arrays = [
            np.full((1, 64), value, "float32"),
            packing.interleave(parts().pack_nibbles(np.full((32, 64), -8, "int8"))),
            np.ones((1, 2, 32), "float16"),
        ]
        bb = relax.BlockBuilder()
        x, *matrix = inputs = [
            relax.Var(f"v{n}", relax.TensorType(a.shape, str(a.dtype))) for n, a in enumerate(arrays)
        ]
        with bb.function("main", inputs):
            bb.emit_func_output(assembly.Ops(bb, parts(), SMALL.config, 8).linear(x, packing.Matrix(*matrix)))
        found = run(bb.get(), *arrays, target=device.QUICK_TARGET)
        np.testing.assert_allclose(found, np.full((1, 32), -8 * 64 * value), rtol=1e-5)


def test_the_exponential_has_five_digits_and_stays_finite():
    values = np.float32([-np.inf, -1e30, 1e30, np.inf, *np.linspace(-87, 88, 4000)])
    x = te.placeholder(values.shape)
    kernel = te.create_prim_func([x, te.compute(x.shape, lambda i: lowering.exp(x[i]))])
    result = device.tensor(np.zeros_like(values))
    lowering.compile_module(kernel)["main"](device.tensor(values), result)
    np.testing.assert_allclose(result.numpy(), np.exp(np.float64(values).clip(-87, 88)), rtol=2e-5)


def test_the_exponential_of_a_float16_has_five_digits_too():
    values = np.linspace(-20, 20, 50, dtype="float16")
    x = te.placeholder(values.shape, "float16")
    found = run(te.create_prim_func([x, te.compute(x.shape, lambda i: lowering.exp(x[i]))]), values)
    np.testing.assert_allclose(found, np.exp(np.float64(values)), rtol=2e-5)


def test_tensors_side_by_side_keep_their_values():
    arrays = {"a": np.int8([1, 2, 3]), "b": np.float16([[4], [5]]), "c": np.arange(40, dtype="float32")}
    tensors = packing.side_by_side(dict(arrays))
    for name, array in arrays.items():
        np.testing.assert_array_equal(tensors[name].numpy(), array, strict=True)


@pytest.mark.parametrize(
    "tokens, says",
    [([], "empty"), ([0] * 81, "room for 80"), ([5, 128], "128 is no token"), ([-1], "-1 is no")],
)
def test_tokens_that_a_kernel_could_not_take_are_refused(tokens, says):
    model = model_at(8)
    model.reset()
    with pytest.raises(ValueError, match=says):
        model.feed(tokens)
    assert model.position == 0


def test_a_product_with_the_wrong_matrix_is_refused():
    def transformer(ops, tokens, start, state, layers):
        return ops.linear(ops.embed(tokens, state["embedding"]), state["0.down"])

    with pytest.raises(ValueError, match=r"rows of 96 inputs, and `linear` got \(1, 64\)"):
        CompiledModel(SMALL, dataclasses.replace(parts(), transformer=transformer))


@pytest.mark.parametrize(
    "method, step",
    [
        ("add", lambda ops, x, state: ops.add(ops.linear(x, state["0.qkv"]), x)),
        ("norm", lambda ops, x, state: ops.norm(ops.linear(x, state["0.qkv"]), state["norm"])),
        ("split_heads", lambda ops, x, state: ops.split_heads(x)),
        ("swiglu", lambda ops, x, state: ops.swiglu(x)),
    ],
)
def test_a_step_with_the_wrong_tensor_is_refused(method, step):
    def transformer(ops, tokens, start, state, layers):
        return step(ops, ops.embed(tokens, state["embedding"]), state)

    with pytest.raises(ValueError, match=f"`{method}` needs a tensor of shape"):
        CompiledModel(SMALL, dataclasses.replace(parts(), schedule_decode=None, transformer=transformer))


@pytest.mark.whole_lessons
def test_a_head_of_its_own_gives_the_logits():
    untied = checkpoint.tiny(1, dataclasses.replace(SMALL.config, is_tied=False))
    found = CompiledModel(untied, parts(), 32, len(TOKENS)).feed(TOKENS)
    np.testing.assert_allclose(found, TorchModel(untied).feed(TOKENS), atol=1e-3)


def test_a_model_that_the_kernels_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="4, 8 or 32, not 6"):
        CompiledModel(SMALL, parts(), bits=6)
    with pytest.raises(ValueError, match="at least one token"):
        CompiledModel(SMALL, parts(), capacity=0)
    with pytest.raises(ValueError, match="embedding is 100 by 64"):
        CompiledModel(checkpoint.tiny(0, dataclasses.replace(SMALL.config, vocabulary=100)), parts())


@pytest.mark.whole_lessons
def test_an_exported_model_writes_the_same_text_with_no_compiler(tmp_path):
    model, tokens = model_at(8), list(b"Hello")
    model.reset()
    for _ in range(8):
        tokens.append(int(model.feed(tokens[model.position :]).argmax()))
    script = export(model, tmp_path / "new folder")

    def complete(*arguments):
        command, bare = [sys.executable, script, *arguments], os.environ | {"PATH": "", "PYTHONPATH": ""}
        return subprocess.run(command, capture_output=True, text=True, env=bare, cwd=tmp_path, timeout=120)

    assert complete("Hello", "--tokens", "8").stdout == repr(bytes(tokens))[2:-1] + "\n"
    assert "at most 80 tokens" in complete("Hello", "--tokens", "76").stderr
    saved = load_file(script.with_name("state.safetensors"))
    assert not any(array.any() for name, array in saved.items() if name.endswith((".keys", ".values")))


@pytest.mark.whole_lessons
def test_an_exported_model_ignores_the_padding_in_its_tokenizers_file(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    path = str(llama_folder.write(tmp_path, llama_folder.small()) / checkpoint.TOKENIZER)
    padded = tokenizers.Tokenizer.from_file(path)
    padded.enable_padding(length=64)
    padded.enable_truncation(2)
    padded.save(path)
    script = export(CompiledModel(checkpoint.load_checkpoint(tmp_path), parts()), tmp_path / "out")
    command = [sys.executable, script, "Hello", "--tokens", "0"]
    assert subprocess.run(command, capture_output=True, text=True, timeout=120).stdout == "Hello\n"


def test_exporting_with_no_c_compiler_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CC", "CXX"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(NoLinker, match="needs a C compiler"):
        export(model_at(8), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("bits", [8, 4])
def test_llama_cpp_gets_as_many_bytes_of_the_same_weights(bits, tmp_path):
    gguf = pytest.importorskip("gguf")
    llm_peer.write_gguf(SMALL, bits, tmp_path / "small.gguf")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "small.gguf").tensors}
    assert sum(tensor.n_bytes for tensor in tensors.values()) == model_at(bits).weight_bytes
    down = tensors["blk.1.ffn_down.weight"]
    found = gguf.dequantize(down.data, down.tensor_type)
    np.testing.assert_array_equal(found, llm_peer.rounded(SMALL, bits).weights["1.down"])
    np.testing.assert_allclose(found, SMALL.weights["1.down"], atol=1 / 2**bits)
