"""The reference solution of `fast_cnn` in Chromium, on one thread, beside onnxruntime-web.

    npm install --prefix DIR onnxruntime-web
    python benchmarks/web.py --peers DIR/node_modules [--batch N]...

Prints the table of docs/web.md. Run it on an idle machine.
"""

import json
import tempfile
from pathlib import Path

import click
import numpy as np
import tvm

from benchmarks.browser import chromium_on, medians
from benchmarks.rounds import head, row
from course_utils import web
from course_utils.data import load_digits, load_weights
from course_utils.device import host_target
from course_utils.model import torch_cnn
from course_utils.render.charts import duration
from course_utils.speed.peers import as_onnx, missing, pytorch
from tests.solutions import solution

BUILDS = {"relaxed": web.RELAXED, "plain": web.PLAIN}
# Each contender takes an array of JavaScript's and gives one back, so all pay for the same copies.
_ENTER = """async ([batch, pixels, builds]) => {
  const x = Float32Array.from(pixels);
  window.contenders = {};
  for (const build of builds) {
    const model = await Loopcraft.load(`${build}/model.js`);
    contenders[build] = () => model.run(String(batch), x);
  }
  ort.env.wasm.numThreads = 1;
  const feeds = {x: new ort.Tensor("float32", x, [batch, 1, 28, 28])};
  for (const level of ["all", "basic"]) {
    const options = {executionProviders: ["wasm"], graphOptimizationLevel: level};
    const session = await ort.InferenceSession.create(
      `${batch}.onnx`, {...options, enableCpuMemArena: true, enableMemPattern: true});
    contenders[`peer, ${level}`] = async () => (await session.run(feeds)).y.data;
  }
  const results = {};
  for (const [name, call] of Object.entries(contenders)) results[name] = [...await call()];
  return results;
}"""


def cnn(peers: Path, batches: tuple[int, ...], rounds: int) -> None:
    package = peers / "onnxruntime-web"
    if not package.is_dir():
        raise click.ClickException(f"{peers} has no onnxruntime-web. Install it there with npm.")
    if advice := missing("peers", "onnx") or web.missing():
        raise click.ClickException(advice)
    release = json.loads((package / "package.json").read_bytes())["version"]
    click.echo(f"{host_target().attrs['mcpu']}; onnxruntime-web {release}")
    build, weights, digits = solution("fast_cnn"), load_weights(), load_digits()[0]
    with tvm.target.Target(web.PLAIN):
        modules = {str(batch): build(weights, batch) for batch in batches}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, target in BUILDS.items():
            web.export(modules, folder / name, targets=[target])
        for batch in batches:
            (folder / f"{batch}.onnx").write_bytes(as_onnx(torch_cnn(weights), digits[:batch]))
        page = web.page("The race", "", ["plain/runtime.js", "ort/ort.wasm.min.js"], runtime=False)
        (folder / "index.html").write_text(page, encoding="utf-8")
        with chromium_on(folder, {"ort": package / "dist"}) as tab:
            head("batch", "onnxruntime-web", "Loopcraft", "ratio", "without relaxed SIMD", "ratio")
            for batch in batches:
                results = tab.evaluate(_ENTER, [batch, digits[:batch].ravel().tolist(), list(BUILDS)])
                wanted = pytorch(weights, digits[:batch])().numpy().ravel()
                for name, found in results.items():
                    np.testing.assert_allclose(found, wanted, atol=1e-5, err_msg=name)
                seconds = medians(tab, list(results), rounds)
                peer = min(taken for name, taken in seconds.items() if name not in BUILDS)
                ours = [(duration(seconds[name]), f"{peer / seconds[name]:.2f}×") for name in BUILDS]
                row(batch, duration(peer), *ours[0], *ours[1])


@click.command(help=__doc__)
@click.option(
    "--peers",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    envvar="LOOPCRAFT_WEB_PEERS",
    required=True,
    help="The node_modules folder that has the peers; or set LOOPCRAFT_WEB_PEERS.",
)
@click.option("--batch", "batches", type=click.IntRange(1, 1000), multiple=True, default=(1, 4, 64))
@click.option("--rounds", type=click.IntRange(1), default=25, help="Turns for each contender.")
def main(peers: Path, batches: tuple[int, ...], rounds: int) -> None:
    cnn(peers, batches, rounds)


if __name__ == "__main__":
    main()
