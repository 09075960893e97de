"""Where the language model's weights come from, and the chat around it. Nothing here reaches a network."""

import json
import re
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from course_utils import extras
from course_utils.llm import checkpoint
from course_utils.llm.chat import Chat, forward_of, perplexity, speed_of
from course_utils.llm.checkpoint import END, START, Trained
from course_utils.llm.reference import TorchModel
from tests.llama_folder import SETTINGS, small, write
from tests.solutions import solution

SMALL = small()


@pytest.fixture(autouse=True)
def no_setting(monkeypatch):
    monkeypatch.delenv(checkpoint.VARIABLE, raising=False)


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, SMALL)


def test_a_model_comes_from_a_folder(folder, monkeypatch, capsys):
    monkeypatch.setenv(checkpoint.VARIABLE, str(folder))
    loaded = checkpoint.load_checkpoint()
    assert loaded.is_trained and loaded.config == SMALL.config and str(folder) in capsys.readouterr().out
    assert list(loaded.weights) == list(SMALL.weights) and "2.query" not in loaded.weights
    assert loaded.weights["1.key"].dtype == np.float32
    np.testing.assert_allclose(loaded.weights["1.key"], SMALL.weights["1.key"], rtol=2**-8)
    assert loaded.tokenizer.end not in loaded.tokenizer.encode(f"typed {END}")


def test_rotary_settings_are_read_from_a_newer_file(folder):
    newer = SETTINGS | {"rope_theta": None, "rope_parameters": {"rope_theta": 77, "rope_type": "default"}}
    (folder / checkpoint.CONFIG).write_text(json.dumps(newer))
    assert checkpoint.load_checkpoint(folder).config.theta == 77


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"model_type": "gpt2"}, "type 'gpt2'"),
        ({"hidden_act": "gelu"}, 'hidden_act = "gelu"'),
        ({"attention_bias": True}, "attention_bias = true"),
        ({"tie_word_embeddings": None}, "no lm_head.weight of shape (320, 64)"),
        ({"rope_scaling": {"factor": 8}}, "rope_scaling"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "rope_type"),
        ({"rope_parameters": {"type": "linear", "factor": 2}}, '"linear"'),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "full_attention"),
        ({"sliding_window": 4}, "sliding_window = 4"),
        ({"is_causal": False}, "is_causal = false"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"head_dim": 32}, "head_dim = 32"),
        ({"hidden_size": "64"}, "'64' for hidden_size"),
        ({"num_key_value_heads": 3}, "3 key heads"),
        ({"intermediate_size": 256}, "no model.layers.0.mlp.gate_proj.weight of shape (256, 64)"),
        ({"num_hidden_layers": 1}, "no place for model.layers.1."),
    ],
)
def test_another_architecture_gets_a_sentence(folder, change, says):
    (folder / checkpoint.CONFIG).write_text(json.dumps(SETTINGS | change))
    with pytest.raises(ValueError, match=re.escape(says)):
        checkpoint.load_checkpoint(folder)


@pytest.mark.parametrize("name", checkpoint.FILES)
def test_a_file_that_is_cut_off_or_missing_is_named(folder, name):
    whole = (folder / name).read_bytes()
    (folder / name).write_bytes(whole[: len(whole) * 9 // 10])
    with pytest.raises(ValueError, match=f"{name} is cut off"):
        checkpoint.load_checkpoint(folder)
    (folder / name).unlink()
    with pytest.raises(FileNotFoundError, match=f"has no {name}"):
        checkpoint.load_checkpoint(folder)


def test_without_the_extra_it_says_so_and_is_tiny(monkeypatch, capsys):
    monkeypatch.setattr(checkpoint, "find_spec", lambda name: None)
    assert checkpoint.load_checkpoint().config == checkpoint.TINY
    assert "tiny model with random weights, because tokenizers is not installed" in capsys.readouterr().out


def test_the_extra_is_installed_when_the_model_is_first_loaded(folder, tmp_path, monkeypatch):
    (tmp_path / "install.json").write_text(json.dumps({"later": ["llm"]}))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setattr(extras, "_tried", set())
    monkeypatch.setattr(extras, "_in_kernel", lambda: True)
    installer = f"import sys, pathlib; pathlib.Path({str(tmp_path)!r}, sys.argv[1]).touch()"
    monkeypatch.setattr(extras, "_INSTALL", [sys.executable, "-Sc", installer])
    monkeypatch.setattr(checkpoint, "find_spec", lambda name: (tmp_path / "llm").exists() or None)
    assert not checkpoint.load_checkpoint("tiny").is_trained and not (tmp_path / "llm").exists()
    assert checkpoint.load_checkpoint(folder).is_trained


EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
DOWN = "model.layers.0.mlp.down_proj.weight"


def rewrite(folder, change, **settings):
    """`change` gives the weights to put in place of the file's, with None for one to leave out."""
    weights = {key: value.clone() for key, value in load_file(folder / checkpoint.WEIGHTS).items()}
    weights |= change(weights)
    save_file(
        {key: value for key, value in weights.items() if value is not None}, folder / checkpoint.WEIGHTS
    )
    (folder / checkpoint.CONFIG).write_text(json.dumps(SETTINGS | settings))


def split(folder):
    weights, names = load_file(folder / checkpoint.WEIGHTS), {}
    for n in range(3):
        shard = dict(list(weights.items())[n::3])
        save_file(shard, folder / f"part-{n}.safetensors")
        names |= dict.fromkeys(shard, f"part-{n}.safetensors")
    (folder / checkpoint.INDEX).write_text(json.dumps({"metadata": {}, "weight_map": names}))
    (folder / checkpoint.WEIGHTS).unlink()


def negated_head(weights):
    return {HEAD: -weights[EMBEDDING]}


#: Ways in which the same model is saved, each with the factor that it puts on the logits.
SAVED = {
    "only the head": (lambda f: rewrite(f, lambda w: {HEAD: w[EMBEDDING], EMBEDDING: None}), 1),
    "an equal head": (lambda f: rewrite(f, lambda w: {HEAD: w[EMBEDDING].clone()}), 1),
    "a head that differs": (lambda f: rewrite(f, negated_head), -1),
    "untied": (lambda f: rewrite(f, negated_head, tie_word_embeddings=False), -1),
    "shards": (split, 1),
    "float64": (lambda f: rewrite(f, lambda w: {key: value.double() for key, value in w.items()}), 1),
    "rotary speeds": (
        lambda f: rewrite(f, lambda w: {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(8)}),
        1,
    ),
    "the base under rope_scaling": (
        lambda f: rewrite(f, dict, rope_theta=9, rope_scaling={"rope_type": "default", "rope_theta": 500}),
        1,
    ),
}
PROMPT = [5, 300, 7, 90, 1, 44]


def logits_in(folder):
    return TorchModel(checkpoint.load_checkpoint(folder)).feed(PROMPT, every=True)


@pytest.mark.parametrize("way", SAVED)
def test_each_way_of_saving_a_model_gives_its_logits(folder, way):
    (save, factor), before = SAVED[way], logits_in(folder)
    save(folder)
    np.testing.assert_allclose(logits_in(folder), factor * before, atol=1e-6)
    assert checkpoint.load_checkpoint(folder).config.is_tied == (factor == 1)


@pytest.mark.whole_lessons
@pytest.mark.parametrize("way", SAVED)
def test_transformers_reads_each_of_those_in_the_same_way(folder, way):
    from transformers import LlamaForCausalLM

    SAVED[way][0](folder)
    peer = LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    wanted = peer(torch.tensor([PROMPT])).logits[0].detach().numpy()
    np.testing.assert_allclose(logits_in(folder), wanted, atol=1e-4)
    peer.save_pretrained(again := folder / "again", max_shard_size="100KB")
    (folder / checkpoint.TOKENIZER).rename(again / checkpoint.TOKENIZER)
    assert (again / checkpoint.INDEX).is_file()
    np.testing.assert_allclose(logits_in(again), wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda w: {DOWN: w[DOWN].to(torch.int8)}, f"{DOWN} as I8"),
        (lambda w: {DOWN: w[DOWN].to(torch.float8_e4m3fn)}, f"{DOWN} as F8_E4M3"),
        (lambda w: {DOWN.replace("weight", "bias"): torch.ones(64)}, "no place for model.layers.0.mlp.down"),
        (lambda w: {HEAD: w[EMBEDDING][:32].clone()}, f"no {HEAD} of shape"),
    ],
)
def test_a_weight_that_would_give_other_logits_is_named(folder, change, says):
    rewrite(folder, change)
    with pytest.raises(ValueError, match=says):
        checkpoint.load_checkpoint(folder)


def test_a_missing_shard_and_an_adapter_are_named(folder):
    split(folder)
    (folder / "part-1.safetensors").unlink()
    with pytest.raises(FileNotFoundError, match="has no part-1.safetensors"):
        checkpoint.load_checkpoint(folder)
    (folder / "adapter_config.json").write_text("{}")
    with pytest.raises(ValueError, match="describes an adapter"):
        checkpoint.load_checkpoint(folder)


def chat_in(folder):
    loaded = checkpoint.load_checkpoint(folder)
    chat = Chat(TorchModel(loaded), loaded.tokenizer, solution("generate_tokens"))
    return list(chat.reply("Hello", most=6)), chat.tokens


def test_padding_and_truncation_saved_with_a_tokenizer_change_no_chat(folder):
    from tokenizers import Tokenizer

    before, tokenizer = chat_in(folder), Tokenizer.from_file(str(folder / checkpoint.TOKENIZER))
    tokenizer.enable_padding(length=16, pad_id=tokenizer.token_to_id(END))
    tokenizer.enable_truncation(16)
    tokenizer.save(str(folder / checkpoint.TOKENIZER))
    assert chat_in(folder) == before and len(before[0]) == 6


@pytest.mark.parametrize("name", [checkpoint.CONFIG, "generation_config.json"])
def test_a_reply_stops_at_any_of_the_models_end_tokens(folder, name):
    (folder / name).write_text(json.dumps(SETTINGS | {"eos_token_id": [318, 319]}))
    loaded = checkpoint.load_checkpoint(folder)
    letters = loaded.tokenizer.encode("ab")
    chat = Chat(TorchModel(loaded), loaded.tokenizer, lambda *_: [*letters, 319, *letters])
    assert "".join(chat.reply("Hi")) == "ab" and chat.tokens[-2:] == letters


def test_a_reply_keeps_the_spaces_of_a_tokenizer_that_marks_them(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "▁good": 1, "▁day": 2}, "?"))
    inner.decoder = tokenizers.decoders.Metaspace()
    inner.add_special_tokens([START, END])
    inner.save(str(tmp_path / "words.json"))
    chat = Chat(TorchModel(SMALL), Trained(tmp_path / "words.json"), lambda *_: [1, 2])
    assert "".join(chat.reply("Hi")) == "good day"


def test_two_chats_of_one_length_do_not_share_a_cache():
    tiny, generate = checkpoint.tiny(), solution("generate_tokens")
    model = TorchModel(tiny)
    one, other = (Chat(model, tiny.tokenizer, generate) for _ in range(2))
    for chat, message in ((one, "Cats?"), (other, "Dogs!"), (one, "Why?")):
        assert len(list(chat.reply(message, most=3))) == 3
    found = forward_of(model)(one.tokens[-1:], len(one.tokens) - 1)
    np.testing.assert_allclose(found, TorchModel(tiny).feed(one.tokens), atol=1e-4)


@pytest.mark.parametrize("token", [-1, 320, 1.5])
def test_the_reference_refuses_what_is_no_token(token):
    with pytest.raises(ValueError, match=f"{token} is no token"):
        TorchModel(SMALL).feed([3, token])


def test_the_reference_with_its_cache_gives_what_one_call_gives():
    model, tokens = TorchModel(SMALL, capacity=9), [5, 300, 7, 7, 90, 1, 44, 8, 2]
    whole = model.feed(tokens, every=True)
    model.reset()
    for first, end in ((0, 3), (3, 4), (4, 5), (5, 9)):
        np.testing.assert_allclose(model.feed(tokens[first:end]), whole[end - 1], atol=1e-5)
    with pytest.raises(ValueError, match="room for 9, and 9 are taken"):
        model.feed([1])
    chosen = torch.tensor(whole).softmax(1)[range(8), tokens[1:]]
    assert perplexity(model, tokens) == pytest.approx(float(chosen.double().prod() ** (-1 / 8)), rel=1e-4)
    assert min(speed_of(model, tokens[:4], steps=2)) > 0 and model.position == 0


def test_a_second_turn_is_the_same_with_the_cache_and_without():
    replies = []
    for is_disturbed in (False, True):
        model = TorchModel(tiny := checkpoint.tiny())
        chat = Chat(model, tiny.tokenizer, solution("generate_tokens"))
        assert len(list(chat.reply("Hello", most=5))) == 5
        if is_disturbed:
            model.feed([9, 9, 9])
        list(chat.reply("And then?", most=5))
        replies.append(chat.tokens)
        assert model.position == len(chat.tokens) - 1
    assert replies[0] == replies[1]


def test_a_prompt_longer_than_the_cache_gets_a_sentence_and_the_chat_goes_on():
    tiny = checkpoint.tiny()
    chat = Chat(TorchModel(tiny, capacity=110), tiny.tokenizer, solution("generate_tokens"))
    with pytest.raises(ValueError, match="don't fit: the cache has room for 110. Shorten the prompt"):
        list(chat.reply("long " * 50))
    assert list(chat.reply("Hi")) and len(chat.tokens) == 110


def test_a_letter_of_several_tokens_is_shown_whole(folder):
    loaded = checkpoint.load_checkpoint(folder)
    chat = Chat(TorchModel(loaded), loaded.tokenizer, lambda *_: loaded.tokenizer.encode("né€"))
    assert list(chat.reply("Hi")) == ["n", "", "é", "", "", "€"]
