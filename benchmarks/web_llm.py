"""The chat page of 11-language-model in Chromium, on one thread, beside wllama at the same bits.

    npm install --prefix DIR @wllama/wllama
    python benchmarks/web_llm.py --peers DIR/node_modules [--bits 8|4]... [--keep FOLDER]

Prints the table of docs/web-chat.md. Run it on an idle machine.
"""

import json
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

import click

from benchmarks.browser import chromium_on
from benchmarks.llm import lesson_parts
from benchmarks.llm_peer import write_gguf
from benchmarks.rounds import head, row
from course_utils import web
from course_utils.device import host_target
from course_utils.lessons.language_model.helpers.chat_page import export_chat
from course_utils.lessons.language_model.helpers.model import CompiledModel
from course_utils.llm.chat import Chat, turn_of
from course_utils.llm.checkpoint import END, START, load_checkpoint
from tests.solutions import solution

MESSAGE, STEPS, CAPACITY = "Explain at length what a compiler does.", 32, 2048
#: wllama runs with flash attention and without, and the better counts.
PEERS = ("flash", "plain")
_ENTER = """async ({bits, message, prompt, length, steps, capacity}) => {
  const chat = await Loopcraft.openConversation(`${bits}/page`);
  window.contenders = {async ours() {
    const times = [];
    chat.reset();
    chat.say(message);
    for await (const _ of chat.reply()) if (times.push(performance.now()) > steps) break;
    window.tokens = chat.tokens().slice(length);
    return 1000 * (times.length - 1) / (times.at(-1) - times[0]);
  }};
  const {Wllama} = await import("./wllama/index.js"), file = await (await fetch(`${bits}/peer.gguf`)).blob();
  for (const name of ["flash", "plain"]) {
    const peer = new Wllama({default: "wllama/wasm/wllama.wasm"}, {suppressNativeLog: true});
    peer.setCompat(null);  // Its fallback would come from the network.
    const settings = {n_ctx: capacity, n_threads: 1, n_gpu_layers: 0, flash_attn: name === "flash"};
    await peer.loadModel([file], settings);
    contenders[name] = async () => {
      const request = {prompt, max_tokens: steps + 1, temperature: 0, ignore_eos: true};
      const {usage, timings} = await peer.createCompletion(request);
      if (usage.prompt_tokens !== length) throw Error("wllama cut the prompt into other tokens.");
      return timings.predicted_per_second;
    };
  }
}"""


def prepare(bits: int, folder: Path) -> None:
    """Writes the page, the peer's file, and last the native model's reply."""
    checkpoint = load_checkpoint()
    if not (tokenizer := checkpoint.tokenizer).path:
        raise click.ClickException("The tiny model's speed says nothing of SmolLM2's.")
    model = CompiledModel(checkpoint, lesson_parts(), bits)
    try:
        export_chat(model, folder / "page", capacity=CAPACITY)
    except web.ExportError as error:
        raise click.ClickException(str(error)) from None
    write_gguf(checkpoint, bits, folder / "bare.gguf")
    add_vocabulary(folder / "bare.gguf", tokenizer, folder / "peer.gguf")
    (folder / "bare.gguf").unlink()
    chat, prompt = Chat(model, tokenizer, solution("generate_tokens")), turn_of(tokenizer, MESSAGE)
    list(chat.reply(MESSAGE, most=STEPS + 1))
    marks = {tokenizer.start: START, tokenizer.end: END}
    text = "".join(marks.get(token) or tokenizer.decode([token]) for token in prompt)
    native = {"prompt": text, "length": len(prompt), "reply": chat.tokens[len(prompt) :]}
    (folder / "native.json").write_text(json.dumps(native), encoding="utf-8")


def add_vocabulary(source: Path, tokenizer: Any, path: Path) -> None:
    """Unlike llama-bench, wllama turns each token into text."""
    import gguf

    reader, writer = gguf.GGUFReader(source), gguf.GGUFWriter(path, "llama")
    for name, field in reader.fields.items():
        if name.startswith("llama."):
            writer.add_key_value(name, field.contents(), field.types[0])
    file = json.loads(tokenizer.path.read_bytes())
    model, marks = file["model"], {token["content"] for token in file["added_tokens"]}
    pieces = sorted(model["vocab"], key=model["vocab"].get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(pieces)
    writer.add_token_types([gguf.TokenType["CONTROL" if piece in marks else "NORMAL"] for piece in pieces])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in model["merges"]])
    writer.add_bos_token_id(tokenizer.start)
    writer.add_eos_token_id(tokenizer.end)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def race(tab: Any, bits: int, native: dict[str, Any], rounds: int) -> None:
    tab.reload()
    given = {"bits": bits, "message": MESSAGE, "steps": STEPS, "capacity": CAPACITY}
    tab.evaluate(_ENTER, given | native)
    names = ("ours", *PEERS)
    # In the first round the browser is still optimising the code.
    _, *seen = ({name: tab.evaluate(f"contenders.{name}()") for name in names} for _ in range(rounds + 1))
    speeds = {name: statistics.median(turns[name] for turns in seen) for name in names}
    ours, peer = speeds["ours"], max(speeds[name] for name in PEERS)
    same = len(os.path.commonprefix([tab.evaluate("tokens"), native["reply"]]))
    row(bits, f"{peer:.1f}", f"{ours:.1f}", f"{ours / peer:.2f}×", f"{same} of {len(native['reply'])}")


@click.command(help=__doc__)
@click.option(
    "--peers",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="LOOPCRAFT_WEB_PEERS",
    required=True,
    help="The node_modules folder that has the peers; or set LOOPCRAFT_WEB_PEERS.",
)
@click.option("--bits", "widths", type=click.Choice([8, 4]), multiple=True, default=(8, 4))
@click.option("--rounds", type=click.IntRange(1), default=5, help="Turns for each contender.")
@click.option(
    "--keep",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the models in this folder, and use those that are already there.",
)
def main(peers: Path, widths: tuple[int, ...], rounds: int, keep: Path | None) -> None:
    if not (package := peers / "@wllama" / "wllama").is_dir():
        raise click.ClickException(f"{peers} has no @wllama/wllama. Install it there with npm.")
    with tempfile.TemporaryDirectory() as scratch:
        served = Path(scratch)
        folders = {bits: (keep or served / "models") / str(bits) for bits in widths}
        for bits, folder in folders.items():
            if not (folder / "native.json").exists():
                prepare(bits, folder)
        release = json.loads((package / "package.json").read_bytes())["version"]
        click.echo(
            f"{host_target().attrs['mcpu']}; wllama {release}; tokens a second, medians of {rounds} rounds"
        )
        scripts = [f"{widths[0]}/page/{name}.js" for name in ("runtime", "tokenizer", "conversation")]
        (served / "index.html").write_text(web.page("The race", "", scripts, runtime=False), encoding="utf-8")
        links = {"wllama": package / "esm"} | {str(bits): folder for bits, folder in folders.items()}
        with chromium_on(served, links) as tab:
            head("bits", "wllama", "the chat page", "ratio", "tokens as in native code")
            for bits, folder in folders.items():
                race(tab, bits, json.loads((folder / "native.json").read_bytes()), rounds)


if __name__ == "__main__":
    main()
