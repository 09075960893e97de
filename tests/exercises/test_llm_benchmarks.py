"""The language model's benchmarks, on the tiny model, with scripts that stand for the peers."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from benchmarks import llm_peer, llm_quality, llm_table, serving
from benchmarks.llm_peer import PEERS, Runner, Workload
from course_utils.lessons.serving.helpers.plain import PlainModel
from course_utils.lessons.serving.helpers.quality import OneUser
from course_utils.llm.checkpoint import tiny
from course_utils.llm.reference import TorchModel

TOP = Path(__file__).parents[2]
#: It prints what both projects' programs do. With flash attention it reads faster and decodes slower.
STAND_IN = r"""#!/bin/sh
echo "$*" >> "$0.calls"
case "$*" in *-fa\ 0*) read=200 step=20;; *) read=400 step=10;; esac
read=$((read * FACTOR)) step=$((step * FACTOR))
case "$*" in
*bf16*) echo "error: unknown argument" >&2; exit 1;;
*-npl\ 8,1*) printf '%s\n' "|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |" \
    "|   128 |     64 |    8 |   1536 |    9.999 | $read.00 |    9.999 |  $step.00 |   9.999 |  1.00 |" \
    "|   128 |     64 |    1 |    192 |    9.999 |     7.00 |    9.999 |      7.00 |   9.999 |  1.00 |";;
*-d\ 128*|*-gp\ 128,64*) printf '[{\n"avg_ts": 7.0,\n"samples_ts": [ %s.0 ]\n}]' $step;;
*) printf '[{\n"avg_ts": 7.0,\n"samples_ts": [ 7.25, %s ]\n}]' $read;;
esac
"""


def stand_in(folder, factor=1):
    folder.mkdir()
    for name in ("llama-bench", "llama-batched-bench"):
        (folder / name).write_text(STAND_IN.replace("FACTOR", str(factor)))
        (folder / name).chmod(0o755)
    return str(folder)


@pytest.fixture
def runner(tmp_path, monkeypatch):
    def make(name, load, factor=1, quick=False, rival=None):
        monkeypatch.setenv(PEERS[name].variable, stand_in(tmp_path / name, factor))
        return Runner(PEERS[name], load, tmp_path / "model.gguf", 1, quick, rival)

    return make


def calls_of(runner):
    return Path(f"{runner.program}.calls").read_text().splitlines()


@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("users", [1, 8])
def test_a_peer_gets_its_best_setting_for_each_figure(runner, name, users):
    timed = runner(name, Workload(users, 128, 64))
    best = {"prompt": 400, "decoding": 20, "whole": 192 / (128 / 200 + 64 / 20)}
    assert timed() == timed() == pytest.approx(best)


def test_a_setting_that_a_peer_refuses_is_reported_and_not_tried_again(runner, capsys):
    timed = runner("ik_llama.cpp", llm_table.LONG)
    timed()
    refused = sum("bf16" in call for call in calls_of(timed))
    assert timed() == {"prompt": 400, "whole": 400}
    assert sum("bf16" in call for call in calls_of(timed)) == refused > 0
    assert "unknown argument" in capsys.readouterr().out


def test_a_peer_that_gives_no_speed_is_an_error(runner):
    with pytest.raises(RuntimeError, match="gave no speed"):
        runner("llama.cpp", Workload(3, 5, 7))()


@pytest.mark.parametrize("factor, quick, is_dropped", [(1, True, False), (3, False, False), (3, True, True)])
def test_only_a_peer_that_is_far_behind_is_timed_once(runner, factor, quick, is_dropped):
    rival = runner("ik_llama.cpp", llm_table.ONE, factor)
    timed = runner("llama.cpp", llm_table.ONE, quick=quick, rival=rival)
    rival()
    assert timed() == timed()
    assert (len(calls_of(timed)) == 2) == ("timed once" in str(timed)) == is_dropped


def test_llama_cpp_on_the_path_is_not_taken_for_its_fork(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", stand_in(tmp_path / "bin"))
    for peer in PEERS.values():
        monkeypatch.delenv(peer.variable, raising=False)
    assert PEERS["llama.cpp"].program(llm_table.ONE) == str(tmp_path / "bin" / "llama-bench")
    with pytest.raises(LookupError, match="IK_LLAMA_CPP is not set"):
        PEERS["ik_llama.cpp"].program(llm_table.ONE)


@pytest.mark.parametrize(
    "settings, says",
    [
        ("CMAKE_BUILD_TYPE:STRING=Release\nGGML_NATIVE:BOOL=ON\n", "a Release build"),
        ("CMAKE_BUILD_TYPE:STRING=Release\nGGML_NATIVE:BOOL=OFF\n", "NOT KNOWN"),
        ("CMAKE_BUILD_TYPE:STRING=Debug\nGGML_NATIVE:BOOL=ON\n", "NOT KNOWN"),
        (None, "NOT KNOWN"),
    ],
)
def test_only_a_native_release_counts_as_a_fair_peer(settings, says, tmp_path):
    if settings:
        (tmp_path / "CMakeCache.txt").write_text(settings)
    assert llm_peer.how_built(str(tmp_path / "bin" / "llama-bench")).startswith(says)


def test_the_server_does_as_much_work_as_the_peers_in_every_round(monkeypatch):
    model, pieces = PlainModel(tiny(), max_rows=32), []
    step, service = model.step, serving.Service(model)
    monkeypatch.setattr(model, "step", lambda some: pieces.extend(some) or step(some))
    for _ in range(2):
        pieces.clear()
        assert list(service.serve(Workload(3, 40, 4))) == ["prompt", "decoding", "whole"]
        assert sum(len(piece.tokens) for piece in pieces) == 3 * (40 + 4)
        assert sum(piece.wanted for piece in pieces) == 3 * (1 + 4)


def test_tokens_that_were_decoded_among_the_prompts_count_once():
    assert Workload(2, 30, 10).speeds(1, 3, early=5) == {"prompt": 60, "decoding": 5, "whole": 20}


def test_a_model_read_in_pieces_has_the_perplexity_of_float32(tmp_path):
    reader = OneUser(PlainModel(tiny()))
    found = llm_quality.perplexities(tiny(), reader, 8, 1, tmp_path)
    assert found["loopcraft"] == pytest.approx(found["float32"], rel=1e-4)
    other = llm_quality.perplexities(tiny(1), reader, 8, 1, tmp_path)
    assert other["float32"] != pytest.approx(found["float32"], rel=1e-4)


def test_another_models_logits_stop_the_race():
    llm_quality.require_same_model(tiny(), TorchModel(tiny()))
    with pytest.raises(ValueError, match="not PyTorch's logits"):
        llm_quality.require_same_model(tiny(), TorchModel(tiny(1)))


def test_the_table_joins_runs_and_divides_by_the_faster_peer(tmp_path):
    run = {"lesson": 14, "model": "135M", "bits": 8, "avx2": False, "memory": 1e9, "compiling": 9}
    speeds = {
        "loopcraft": {"prompt": 3000, "decoding": 300},
        "llama.cpp": {"prompt": 500, "decoding": 200},
        "ik_llama.cpp": {"prompt": 1500, "decoding": 100},
    }
    records = [
        run | {"threads": 1, "speeds": {}, "perplexity": {"loopcraft": 10.1, "float32": 10}},
        run
        | {"threads": 2, "speeds": {str(llm_table.ONE): speeds}, "bandwidth": {"used": 3e10, "most": 4e10}},
    ]
    (tmp_path / "runs").write_text("\n".join(map(json.dumps, records)))
    titles, _, cells = (
        CliRunner().invoke(llm_table.main, [str(tmp_path / "runs")]).output.strip().splitlines()
    )
    assert [cell.strip() for cell in cells.split("|") if cell.strip()] == [
        *("14", "135M, 8 bits", "2", "3,000 (**2.00**)", "300 (**1.50**†)"),
        *("75% of 40 GB/s", "+1.00%", "1.00 GB", "9 s"),
    ]
    assert titles in (TOP / "docs" / "llm.md").read_text(encoding="utf-8")


def last_line(tmp_path, *arguments):
    """llama.cpp is there, and its fork is absent."""
    pytest.importorskip("gguf")
    command = [sys.executable, *arguments, "--threads", "1", "--model", "tiny", "--rounds", "1", "--json"]
    environment = os.environ | {"LLAMA_CPP": stand_in(tmp_path / "bin"), "IK_LLAMA_CPP": ""}
    done = subprocess.run(command, capture_output=True, text=True, cwd=TOP, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.whole_lessons
def test_the_benchmark_of_one_user_ends_with_its_line_of_json(tmp_path):
    speeds = last_line(tmp_path, "-m", "benchmarks.llm", "--perplexity", "0")
    assert speeds.pop("loopcraft") > 0 and speeds.pop("pytorch") > 0
    assert speeds == {"llama.cpp": 20, "ik_llama.cpp": None}


@pytest.mark.whole_lessons
def test_the_benchmark_of_serving_ends_with_its_line_of_json(tmp_path):
    speeds = last_line(tmp_path, "benchmarks/serving.py", "--users", "8", "--prompt", "128", "--new", "64")
    ours = speeds.pop("loopcraft")
    assert list(ours) == ["prompt", "decoding", "whole"] and min(ours.values()) > 0
    assert speeds == {"llama.cpp": {"prompt": 400, "decoding": 20, "whole": 50}, "ik_llama.cpp": None}
