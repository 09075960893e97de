"""SmolLM2 as 14-serving serves it, beside llama.cpp and ik_llama.cpp.

Prints a row of the table in docs/llm.md, which also says how to name the peers. With --users, --prompt or
--new, it times only that workload. Run it on an idle machine.
"""

import json
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

sys.path.append(str(Path(__file__).parents[1]))  # An installed kit has neither the benchmarks nor the tests.

from benchmarks.llm_peer import PEERS, Workload
from benchmarks.llm_quality import WINDOW, text_tokens
from benchmarks.llm_race import FIGURES, Entry, Race, prompts_of, racing
from benchmarks.llm_table import CHATTING, EIGHT, LONG, ONE, OURS, REPEATING, SAMPLING
from benchmarks.rounds import Figures
from course_utils.lessons.serving.helpers.attending import PAGE
from course_utils.lessons.serving.helpers.layers import Kernels
from course_utils.lessons.serving.helpers.model import PagedModel
from course_utils.lessons.serving.helpers.pieces import pages_for
from course_utils.lessons.serving.helpers.quality import OneUser
from course_utils.lessons.serving.helpers.requests import Request
from course_utils.llm.chat import turn_of
from course_utils.llm.text import TEXT
from course_utils.speed.cpu import use_threads
from tests.solutions import solution

KERNELS = ("round_rows", "integer_schedule", "paged_attention")
MESSAGES = {
    REPEATING: [f"Repeat this text word for word.\n\n{paragraph}" for paragraph in TEXT.split("\n\n")[:3]],
    CHATTING: ["What is a compiler?", "Tell me a story about a lighthouse.", "How do I bake bread?"],
}


class Service:
    """The lesson's own server, pool, sampling and speculation, around a model."""

    def __init__(self, model: Any) -> None:
        self._model, self._server, self._pool = model, solution("batching_server"), solution("page_pool")
        self._nucleus = solution("nucleus")
        self._speculation = {"guess": solution("guess_ahead"), "verify": solution("verify_guess")}

    def serve(self, load: Workload, text: Sequence[int] = (), temperature: float = 0) -> Figures:
        """The prompts are cut from `text`, or else are random."""
        prompts = (
            np.reshape(text, (load.users, -1)) if text else prompts_of(load, self._model.config.vocabulary)
        )
        options = partial(self._nucleus, temperature=temperature, top_p=0.9)
        # A reply's first token comes with its prompt, so `new` steps make one token more.
        requests = [
            Request(prompt, load.new + 1, options=options, seed=n) for n, prompt in enumerate(prompts)
        ]
        return load.speeds(*self._timed(requests)[:3])

    def speculate(self, messages: Sequence[str]) -> Figures:
        """Replies to one message at a time. A reply stops at its end, since what would follow often loops."""
        tokenizer, tokens, seconds, steps = self._model.tokenizer, 0, 0.0, 0
        for message in messages:
            prompt = turn_of(tokenizer, message)
            request = Request(prompt, ONE.new + 1, ends=tokenizer.ends, **self._speculation)
            _, spent, _, taken = self._timed([request])
            tokens, seconds, steps = tokens + len(request.reply) - 1, seconds + spent, steps + taken
        return {"decoding": tokens / seconds, "a step": tokens / max(steps, 1)}

    def _timed(self, requests: Sequence[Request]) -> tuple[float, float, int, int]:
        """Serves the requests from an empty cache. The first phase lasts until each has a token.

        Gives both phases' seconds, the further tokens of the first phase, and the steps of the second.
        """
        model = self._model
        server, steps = self._server(model, self._pool(model.pages, model.page_size), model.max_rows), 0
        began = time.perf_counter()
        for request in requests:
            server.submit(request)
        while not all(request.reply for request in requests):
            server.step()
        early, read = sum(len(request.reply) - 1 for request in requests), time.perf_counter()
        while not all(request.is_done for request in requests):
            server.step()
            steps += 1
        return read - began, time.perf_counter() - read, early, steps


@click.command(help=__doc__)
@racing
@click.option("--users", type=click.IntRange(1, 64), help=f"They arrive at once.  [default: {EIGHT.users}]")
@click.option("--prompt", type=click.IntRange(1, 8192), help=f"Tokens a user.  [default: {EIGHT.prompt}]")
@click.option("--new", type=click.IntRange(0, 8192), help=f"Decoding steps a user.  [default: {EIGHT.new}]")
@click.option("--json", "as_json", is_flag=True, help="End with a line of that workload's tokens a second.")
def main(race: Race, as_json: bool, **sizes: int | None) -> None:
    given = {name: size for name, size in sizes.items() if size is not None}
    chosen = EIGHT._replace(**given)
    loads = [chosen] if given else [ONE, LONG, EIGHT]
    # The cache has room for all the users at once, and for one piece of the perplexity's text.
    pages = max(users * pages_for(prompt + new, PAGE) for users, prompt, new in [*loads, (1, WINDOW, 0)])
    kernels = Kernels(*map(solution, KERNELS))
    use_threads(race.threads)
    model = PagedModel(race.checkpoint, kernels, pages=pages, bits=race.bits, target=race.target)
    service, others = Service(model), {}
    if not given:
        # After random tokens every word is about as likely as another, so sampling needs real text.
        text = text_tokens(race.checkpoint, EIGHT.users * EIGHT.prompt)
        others[SAMPLING, OURS] = partial(service.serve, EIGHT, text, temperature=0.8)
        others |= {(test, OURS): partial(service.speculate, messages) for test, messages in MESSAGES.items()}
    found = race.run(Entry(14, model, model.position_bytes, OneUser(model), service.serve, others), loads)
    if as_json:
        line = dict.fromkeys((OURS, *PEERS))
        for name, speeds in found.get(str(chosen), {}).items():
            line[name] = dict.fromkeys(FIGURES) | {key: round(speed, 2) for key, speed in speeds.items()}
        print(json.dumps(line))


if __name__ == "__main__":
    main()
