"""The kinds of quiz question on 14-serving."""

from math import ceil
from os.path import commonprefix

import numpy as np

from course_utils.authoring import Draw, ask, question

from .checks.toys import ToyModel, ToyPool
from .helpers.pieces import Piece, pages_for


@question(needs="nucleus")
def top_p(draw: Draw):
    percents = 5 * (1 + draw.multinomial(15, [0.4, 0.25, 0.2, 0.1, 0.05]))
    ranked, share = np.sort(percents)[::-1], draw.pick([62, 68, 72, 78, 82])
    sums = ranked.cumsum()
    last = int(sums.searchsorted(share))
    if not 1 <= last <= 3:
        return None
    text = (
        f"Five tokens have the chances {', '.join(f'{one}%' for one in draw.permutation(percents))}. "
        f"Under top-p sampling with `top_p={share / 100}`, what is the chance that the likeliest is drawn?"
    )
    wrong = {
        "The chances that are kept are scaled to add up to 1.": 100,
        "The token that takes the sum past `top_p` is kept too.": sums[last - 1],
        "No token is kept after the sum has reached `top_p`.": sums[last + 1],
        "The divisor is the sum of the chances that are kept, and not `top_p`.": share,
        "The likeliest token alone does not reach `top_p`.": sums[0],
        "The tokens that are kept are the fewest that reach `top_p`.": sums[3],
    }

    def among(total: int) -> str:
        return f"{ranked[0]}/{total}"

    return ask(text, among(sums[last]), {cause: among(total) for cause, total in wrong.items()})


@question(needs="verify_guess")
def tokens_gained(draw: Draw):
    *guessed, other, last = draw.picks(range(10, 100), 6)
    chosen = [*guessed, last]
    chosen[draw.pick([1, 2])] = other
    kept = len(commonprefix([guessed, chosen]))
    text = (
        f"A step is fed a reply's last token and then the guess `{guessed}`. The likeliest tokens of its "
        f"five rows of logits are `{chosen}`. Under greedy choice, which tokens does the reply gain?"
    )
    wrong = {
        "The row that rejects a guess gives a right token of its own.": chosen[:kept],
        "The rows after a rejected guess follow a text that never was.": chosen,
        "The guesses before the first wrong one are kept.": chosen[:1] if kept > 1 else [other],
        "The model's choice replaces the wrong guess.": guessed[: kept + 1],
    }
    return ask(text, str(chosen[: kept + 1]), {cause: str(tokens) for cause, tokens in wrong.items()})


@question(needs="page_pool")
def pages_in_use(draw: Draw):
    size, common = draw.pick([4, 8]), draw.pick(range(9, 30))
    lengths = [common + extra for extra in draw.picks(range(3, 15), 3)]
    if common % size == 0:
        return None
    pool = ToyPool(model := ToyModel(40, size))
    for user, length in enumerate(lengths, 1):
        prompt = [0] * common + [user] * (length - common)
        table, known = pool.take(prompt, length)
        model.step([Piece(prompt[known:], known, table, 0)])
        pool.publish(prompt, table)
    text = (
        f"A page holds {size} positions. Three requests need {lengths[0]}, {lengths[1]} and {lengths[2]} "
        f"positions, and have just their first {common} tokens in common. Each is read and published before "
        "the next comes, and none has ended. How many pages are in use?"
    )
    right, apart = pool.pages - pool.free(), sum(pages_for(length, size) for length in lengths)
    wrong = {
        "The full pages of the common prefix are shared.": apart,
        "A page in which the requests part ways can't be shared.": apart - 2 * pages_for(common, size),
        "The shared pages are in use too, once.": apart - 3 * (common // size),
        "Both later requests share the prefix.": apart - common // size,
        "The page in which they part ways needs no shared copy besides their own.": right + 1,
        "A request's last page is in use, however little it holds.": right
        - sum(n % size > 0 for n in lengths),
    }
    return ask(text, right, wrong)


@question(needs="batching_server")
def steps_to_first_token(draw: Draw):
    budget, replies, prompt = draw.pick([16, 24, 32]), draw.pick(range(5, 12)), draw.pick(range(90, 200))
    text = (
        f"A server has a budget of {budget} rows a step. {replies} long replies are under way, which "
        f"make no guesses. A prompt of {prompt} tokens is admitted, and shares no pages. How many steps does "
        "it take until its first token is chosen?"
    )
    steps = ceil(prompt / (budget - replies))
    wrong = {
        "Each reply takes a row of every step.": ceil(prompt / budget),
        "The last chunk takes a step, however short it is.": prompt // (budget - replies),
        "The step that reads the last chunk gives the first token too.": steps + 1,
        "The prompt gets all the rows that are left, not a share.": ceil(prompt * (replies + 1) / budget),
        "The prompt gets the rows that the replies leave, not as many as they take.": ceil(prompt / replies),
        "A prompt that is over the budget is read in chunks, one a step.": 1,
    }
    return ask(text, steps, wrong)
