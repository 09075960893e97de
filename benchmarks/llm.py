"""SmolLM2 as 11-language-model compiles it, beside PyTorch, llama.cpp and ik_llama.cpp, for one user.

Prints a row of the table in docs/llm.md, which also says how to name the peers. Run it on an idle machine.
"""

import json
import sys
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

sys.path.append(str(Path(__file__).parents[1]))  # An installed kit has neither the benchmarks nor the tests.

from benchmarks.llm_peer import PEERS, Workload
from benchmarks.llm_race import Entry, Race, prompts_of, racing
from benchmarks.llm_table import LONG, ONE, OURS
from benchmarks.rounds import Figures
from course_utils.lessons.language_model.helpers.assembly import Parts
from course_utils.lessons.language_model.helpers.model import CompiledModel
from course_utils.llm.reference import TorchModel
from tests.solutions import names_after, source_of


def lesson_parts() -> Parts:
    """Gives the lesson's own solutions, as its glue takes them."""
    names = names_after("whole_model", source_of("whole_model"))
    return Parts(**{field: names[field] for field in Parts.__dataclass_fields__})


def timed(model: Any, load: Workload) -> Figures:
    """Reads a prompt into an empty cache, and then feeds back the likeliest token at each step."""
    (prompt,) = prompts_of(load, model.config.vocabulary)
    model.reset()
    began = time.perf_counter()
    logits = model.feed(prompt)
    read = time.perf_counter()
    for _ in range(load.new):
        logits = model.feed([int(logits.argmax())])
    return load.speeds(read - began, time.perf_counter() - read)


@click.command(help=__doc__)
@racing
@click.option("--json", "as_json", is_flag=True, help="End with a line of decoding tokens a second.")
def main(race: Race, as_json: bool) -> None:
    config = race.checkpoint.config
    model = CompiledModel(race.checkpoint, lesson_parts(), race.bits, LONG.prompt, target=race.target)
    pytorch = cache(partial(TorchModel, race.checkpoint))  # It is made once our memory has been measured.
    others = {(ONE, "pytorch"): lambda: timed(pytorch(), ONE)}
    position_bytes = config.layers * 2 * config.kv_heads * config.head_size * 4
    found = race.run(Entry(11, model, position_bytes, model, partial(timed, model), others), [ONE, LONG])
    if as_json:
        speeds = {name: round(speed["decoding"], 2) for name, speed in found.get(str(ONE), {}).items()}
        print(json.dumps({name: speeds.get(name) for name in (OURS, "pytorch", *PEERS)}))


if __name__ == "__main__":
    main()
