import numpy as np
import pytest
import torch
import tvm
from tvm import relax, s_tir, te

from course_utils.exercises import find
from course_utils.judge.verdict import cases_of
from course_utils.lessons.attention import helpers
from course_utils.lessons.attention.checks.attending import KNOWN, attended
from course_utils.render import attention as figures
from tests.solutions import solution
from tests.verdicts import assert_wrong


def test_the_block_on_the_solutions_own_layers_is_pytorchs_at_any_length():
    own = helpers.Layers(*map(solution, ("rms_norm", "rotary", "attention")))
    weights = helpers.random_block(heads=6, kv_heads=2, d=4, hidden=10)
    module = solution("decoder_block")(weights, 6, 2, own)
    assert "stand_in" not in module.script()
    block = relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
    for tokens in (1, 13):
        x = np.random.default_rng(tokens).standard_normal((tokens, 24), dtype="float32")
        wanted = helpers.torch_block(x, weights, 6, 2)
        np.testing.assert_allclose(block(tvm.runtime.tensor(x)).numpy(), wanted, atol=1e-4)


@pytest.mark.whole_lessons
def test_the_reference_block_is_hugging_faces_llama():
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 24, "intermediate_size": 10, "num_attention_heads": 6, "num_key_value_heads": 2}
    config = LlamaConfig(**sizes, num_hidden_layers=1, rms_norm_eps=helpers.EPS, rope_theta=helpers.BASE)
    model, weights = LlamaModel(config), helpers.random_block(heads=6, kv_heads=2, d=4, hidden=10)
    names = {"attention_norm": "input_layernorm", "mlp_norm": "post_attention_layernorm"}
    names |= {name: f"self_attn.{name[0]}_proj" for name in ("query", "key", "value", "output")}
    names |= {name: f"mlp.{name}_proj" for name in ("gate", "up", "down")}
    model.layers[0].load_state_dict({f"{names[name]}.weight": torch.tensor(w) for name, w in weights.items()})
    model.norm = torch.nn.Identity()
    x = np.random.default_rng(0).standard_normal((9, 24), dtype="float32")
    theirs = model(inputs_embeds=torch.tensor(x[None])).last_hidden_state[0].detach().numpy()
    np.testing.assert_allclose(helpers.torch_block(x, weights, 6, 2), theirs, atol=1e-4)


def test_each_known_slip_shows_in_the_first_case_and_is_told_from_the_others():
    case = cases_of(find("attention"))[0]
    inputs = [x.astype("float64") for x in case.inputs]
    np.testing.assert_allclose(attended(*inputs), case.expected[0], atol=1e-6)
    for slip in KNOWN.rows:
        named = KNOWN.matching(KNOWN.result([slip], *inputs), *inputs)
        assert [finding.message for finding in named] == [slip.message]


@pytest.mark.parametrize(
    ("edit", "code", "words"),
    [
        (("peak - raised", "raised - peak"), "wrong-rescaling", ("overflows", "line 31")),
        (("scores[j]", "scores[first + j]"), "out-of-bounds", ("`scores`", "within the tile")),
        (("h // (heads // kv_heads)", "h"), "heads-not-grouped", ("`K`",)),
        # The line of `dot = 0`, not that of the sum which is rounded.
        (("dot = T.float32(0)", "dot = 0"), "integer-variable", ("`dot`", "line 26")),
    ],
)
def test_a_tiled_kernel_is_stopped_at_its_first_bad_step(edit, code, words):
    assert_wrong("tiled_attention", solution("tiled_attention", edit), code, *words)


def test_the_pictures_say_in_text_what_they_draw(capsys):
    figures.turning_pairs([1, 0.5], [0, 3])
    figures.causal_mask(["a", "b", "c"], new=2)
    figures.shared_heads(4, 2)
    figures.running_softmax([0, 0, 1], tile=2)
    figures.memory_by_length([8, 64], {"flat": [100, 100], "square": [256, 16384]})
    lines = capsys.readouterr().out.splitlines()
    for line in (
        "columns 1 and 3:  0.00  1.50",
        "query 0: ✓ ✓ ·  b",
        "query heads 2, 3 -> key head 1",
        "after tile 1: peak 1, sum 1.74  old terms × 0.37",
        "square: 256 bytes → 16 KB",
    ):
        assert line in lines


def test_a_helper_refuses_what_it_would_get_wrong():
    with pytest.raises(ValueError, match="d must be even"):
        helpers.torch_rotary(torch.ones(1, 2, 3))
    with pytest.raises(ValueError, match="3 queries for 1 keys"):
        helpers.torch_attention(torch.ones(1, 3, 2), *torch.ones(2, 1, 1, 2))
    with pytest.raises(ValueError, match="1 to 2 of them are new"):
        figures.causal_mask(["a", "b"], new=3)
    build = solution("decoder_block")
    with pytest.raises(helpers.LayerError, match="needs an even d"):
        build(helpers.random_block(2, 1, 3, 4), 2, 1, helpers.Layers())
    fixed = helpers.Layers(own_attention=solution("attention", ("d = int(d)", "d, new = int(d), int(new)")))
    with pytest.raises(helpers.LayerError, match="Your `attention` needs the number of tokens as a Python"):
        build(helpers.random_block(2, 1, 4, 4), 2, 1, fixed)


def test_scratch_bytes_counts_every_buffer_and_variable():
    kernel = solution("tiled_attention")(2, 1, 3, 50, 8, 16)
    variables = ["shared", "seen", "peak", "norm", "first", "count", "raised", "dot", "factor", "term"]
    assert helpers.scratch_bytes(kernel) == 4 * (16 + 8 + len(variables))
    assert helpers.scratch_bytes(tvm.IRModule({"tiled": kernel})) == helpers.scratch_bytes(kernel)


def test_scratch_bytes_counts_a_scheduled_buffer_as_tvm_shrinks_it():
    x = te.placeholder((6, 10))
    doubled = te.compute(x.shape, lambda i, j: 2 * x[i, j], name="doubled")
    sch = s_tir.Schedule(te.create_prim_func([x, te.compute(x.shape, lambda i, j: doubled[i, j] + 1, "y")]))
    assert helpers.scratch_bytes(sch) == 4 * 6 * 10
    sch.compute_at("doubled", sch.get_loops("y")[0])
    assert helpers.scratch_bytes(sch) == 4 * 10
