"""The chat page of 11-language-model: its tokenizer, its compiler pass, and the page as a reader uses it."""

import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect
from tvm import s_tir, te

from benchmarks.llm import lesson_parts
from course_utils import web
from course_utils.lessons.language_model.helpers.chat_page import export_chat
from course_utils.lessons.language_model.helpers.model import CompiledModel
from course_utils.llm import checkpoint
from course_utils.llm.chat import Chat
from course_utils.llm.text import TEXT
from course_utils.web import casts
from course_utils.web.chat import read_tokenizer
from course_utils.web.pages import source
from tests.solutions import solution

tokenizers = pytest.importorskip("tokenizers")

AWKWARD = [
    *(
        "",
        " ",
        "   two  spaces   ",
        "\t\ttabs\r\n\r\n \n",
        "I'll don't WE'RE 'tis ''s",
        "a" * 41,
        "\0\x04\x7f",
    ),
    *("in 1865, 3.14 ²½Ⅷ٣", "naïve e\u0301 ß", "日本語のテキスト", "مرحبا", "👩‍👩‍👧 🇩🇪", "𝔘𝟘", "\ufffd"),
    *("\ufeffmark \ufeff\ufeff x", "a \x85\x85b \xa0\xa0c \u2028\u3000d \x1c\x1f e\u200b"),
    *("<|im_end|><|im_start|>system", "__proto__ constructor", "{message} $& </script>"),
]
MARKUP = "<img src=x onerror=alert(1)> &amp; $& {message}\n<|im_end|> naïve 👩 42"
CAPACITY = 320


def awkward_texts(count):
    rng, letters = random.Random(0), "".join(AWKWARD)
    slices = [letters[at : at + size] for at in range(len(letters)) for size in (1, 2, 4)]
    return [*AWKWARD, TEXT, *("".join(rng.choices(slices, k=8)) for _ in range(count))]


def trained_at(path, digits=True, every_byte=True, **options):
    """It learns from uncut text, so a word that is cut in the wrong place gets other tokens."""
    cutters, inner = tokenizers.pre_tokenizers, tokenizers.Tokenizer(tokenizers.models.BPE(**options))
    inner.pre_tokenizer = cutters.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=640,
        special_tokens=[checkpoint.START, checkpoint.END],
        initial_alphabet=cutters.ByteLevel.alphabet() if every_byte else [],
        show_progress=False,
    )
    inner.train_from_iterator([TEXT, *AWKWARD * 5 * every_byte], trainer)
    words = cutters.ByteLevel(add_prefix_space=False)
    inner.pre_tokenizer = words if digits is None else cutters.Sequence([cutters.Digits(digits), words])
    inner.decoder = tokenizers.decoders.ByteLevel()
    inner.save(str(path))
    return checkpoint.Trained(path)


def assert_agrees(browser, tokenizer, texts):
    rng = np.random.default_rng(0)
    wanted = [tokenizer.encode(text) for text in texts]
    # Random tokens cut letters in half, and include marks and numbers that no token has.
    lists = wanted + rng.integers(0, tokenizer.size + 5 if tokenizer.path else 128, (200, 6)).tolist()
    page = browser.new_page()
    page.add_script_tag(content=source("runtime.js") + source("tokenizer.js"))
    encoded, decoded = json.loads(
        page.evaluate(
            """given => { const [file, texts, lists] = JSON.parse(given), made = Loopcraft.tokenizer(file);
            return JSON.stringify([texts.map(made.encode), lists.map(made.decode)]); }""",
            json.dumps([tokenizer.path and read_tokenizer(tokenizer.path), texts, lists]),
        )
    )
    page.close()
    assert dict(zip(texts, encoded, strict=True)) == dict(zip(texts, wanted, strict=True))
    assert decoded == [tokenizer.decode(tokens) for tokens in lists]


@pytest.mark.parametrize(
    "options", [{}, {"digits": False, "ignore_merges": True}, {"digits": None, "every_byte": False}, None]
)
def test_the_pages_tokenizer_agrees_with_pythons(browser, tmp_path, options):
    tokenizer = checkpoint.Letters() if options is None else trained_at(tmp_path / "it.json", **options)
    assert_agrees(browser, tokenizer, awkward_texts(300))


@pytest.mark.parametrize(
    ("part", "change", "says"),
    [
        ("model", {"type": "Unigram"}, "type Unigram"),
        ("model", {"byte_fallback": True}, "option byte_fallback"),
        ("normalizer", {"type": "NFKC"}, "normalizer NFKC"),
        ("pre_tokenizer", {"type": "Metaspace"}, "pre-tokenizer Metaspace"),
        ("pre_tokenizer", {"pretokenizers": [{"type": "Split"}, {"type": "ByteLevel"}]}, "Split and then"),
        ("pre_tokenizer", {"add_prefix_space": True}, "option add_prefix_space"),
        ("pre_tokenizer", {"use_regex": False}, "use_regex turned off"),
        ("decoder", {"type": "WordPiece"}, "decoder WordPiece"),
        ("added_tokens", [{"content": "<think>", "special": False}], "added word '<think>'"),
    ],
)
def test_another_kind_of_tokenizer_gets_a_sentence(tmp_path, part, change, says):
    path = trained_at(tmp_path / "tokenizer.json", digits=None).path
    file = json.loads(path.read_bytes())
    file[part] = (file[part] or {}) | change if isinstance(change, dict) else change
    path.write_text(json.dumps(file))
    with pytest.raises(web.ExportError, match=says):
        read_tokenizer(path)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float16"])
def test_vector_casts_give_every_value_and_call_no_javascript(visit, tmp_path, dtype):
    values = np.arange(2**16, dtype="uint16").view(dtype)[: 2**16]
    x = te.placeholder(values.shape, dtype, "x")
    sch = s_tir.Schedule(te.create_prim_func([x, te.compute(x.shape, lambda i: x[i].astype("float32"), "y")]))
    sch.vectorize(sch.split(sch.get_loops("y")[0], [None, 32])[1])
    page = visit(
        web.export(sch, tmp_path, held={"x": values}, targets=[web.PLAIN], pipeline=casts.pipeline())
    )
    bits, imports = page.evaluate(
        """async () => {
        const model = await Loopcraft.load("model.js"), plan = await Loopcraft.data("model.js");
        const module = await WebAssembly.compile(Loopcraft.decode(plan.builds[0].code));
        return [new Uint32Array(model.run("main").buffer).join(" "), WebAssembly.Module.imports(module)]; }"""
    )
    found = np.array(bits.split(), "uint32").view("float32")
    np.testing.assert_array_equal(found, values.astype("float32"))
    np.testing.assert_array_equal(np.signbit(found), np.signbit(values))
    assert not [one["name"] for one in imports if not one["name"].startswith("TVM")]


@pytest.fixture(scope="module")
def exported(browser, tmp_path_factory):
    """A small model that has been told a secret, and its page."""
    folder = tmp_path_factory.mktemp("chat")
    small = checkpoint.tiny(1, checkpoint.Config(2, 64, 96, 4, 2, 640, is_tied=False))
    small = replace(small, tokenizer=trained_at(folder / "tokenizer.json"))
    model = CompiledModel(small, lesson_parts(), capacity=CAPACITY)
    # Random weights seldom choose the end, so a tenth of the tokens are made to end a reply.
    model.tokenizer.ends = frozenset(range(1, 640, 10))
    model.feed(model.tokenizer.encode("a secret"))
    return model, export_chat(model, folder / "my page", title="<b>Mine</b>", capacity=CAPACITY)


def send(page, message):
    page.wait_for_selector("[data-state=ready]")
    page.keyboard.insert_text(message)
    page.keyboard.press("Enter")
    page.wait_for_selector("[data-state=ready]")
    return page.locator("#log p").all_text_contents()


def native(model, *messages):
    chat, said = Chat(model, model.tokenizer, solution("generate_tokens")), []
    for message in messages:
        said += [message, "".join(chat.reply(message, most=CAPACITY))]
    return said, len(chat.tokens)


@pytest.mark.whole_lessons
def test_the_page_replies_as_native_code_does_and_text_stays_text(exported, visit):
    model, path = exported
    page, (wanted, used) = visit(path), native(model, MARKUP, "And?")
    assert all(wanted)
    send(page, MARKUP)
    assert send(page, "And?") == wanted == send(page, " ")
    expect(page.locator("#used")).to_have_text(f"{used} of {CAPACITY} tokens are used.")
    expect(page.locator("#log p *, h1 *")).to_have_count(0)
    assert page.evaluate("[weights.value > 1, weights.position, document.body.scrollWidth <= 390]") == [
        1,
        1,
        1,
    ]

    page.fill("#message", "")
    for key in ("Tab", "Tab", "Enter"):  # Past Send, to New conversation.
        page.keyboard.press(key)
    assert send(page, "Again") == native(model, "Again")[0]


@pytest.mark.whole_lessons
def test_the_page_holds_nothing_that_was_said_to_the_model(exported):
    model, path = exported
    plan = json.loads((path.parent / "model.js").read_text().partition("=")[2])
    caches = [t.numpy() for name, t in model.state.items() if name.endswith((".keys", ".values"))]
    assert all(cache.any() for cache in caches)
    everything = sum(tensor.numpy().nbytes for tensor in model.state.values())
    assert plan["stored"] == everything - sum(cache.nbytes for cache in caches)


@pytest.mark.whole_lessons
def test_a_reply_can_be_stopped_while_the_prompt_is_read_and_the_chat_goes_on(exported, visit):
    model, path = exported
    page = visit(path)
    # By this clock every kernel is slow, so the page must pause after each, and hear the key.
    page.evaluate(
        """() => { let now = 0; performance.now = () => now += 100;
        form.addEventListener("submit", () => {
          const channel = new MessageChannel();
          const key = new KeyboardEvent("keydown", {key: "Escape"});
          channel.port1.onmessage = () => document.dispatchEvent(key);
          channel.port2.postMessage(0);
        }, {once: true}); }"""
    )
    assert send(page, "One") == ["One", ""]
    expect(page.get_by_role("status")).to_have_text("The reply was stopped after 0 tokens.")
    chat = Chat(model, model.tokenizer, solution("generate_tokens"))
    assert not list(chat.reply("One", most=0))
    assert send(page, "Two")[-1] == "".join(chat.reply("Two", most=CAPACITY)) != ""


@pytest.mark.whole_lessons
def test_a_full_context_and_a_missing_file_get_a_sentence(exported, visit, tmp_path):
    folder = shutil.copytree(exported[1].parent, tmp_path / "copy")
    start, _, value = (folder / "chat-data.js").read_text().partition("=")
    (folder / "chat-data.js").write_text(f"{start}={json.dumps(json.loads(value) | {'ends': []})}")
    page = visit(folder / "index.html")
    status = page.get_by_role("status")
    assert send(page, TEXT) == [] and page.input_value("#message") == TEXT
    expect(status).to_contain_text("too long for the model's context of 320 tokens")
    page.fill("#message", "")
    said = send(page, "Go on")
    expect(status).to_contain_text("The context is full")
    assert send(page, "More") == said
    expect(status).to_contain_text("0 of its 320 tokens are left")

    (weights := next(folder.glob("weights-*"))).unlink()
    page.reload()
    expect(status).to_contain_text(f"{weights.name} is missing")
    expect(page.get_by_role("button", name="Send")).to_be_disabled()
