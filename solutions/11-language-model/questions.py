"""The kinds of quiz question on 11-language-model."""

import numpy as np

from course_utils.authoring import Draw, MistakeTable, ask, mistaken, printed, question, which

from .checks import pack_nibbles, token_roofline
from .checks.cache import _written
from .checks.quantising import _rounding_faults


@question(needs="token_roofline")
def speed_limit(draw: Draw):
    millions, bits, tokens = draw.pick([100, 200, 500]), draw.pick([4, 16]), draw.pick([2, 4, 8, 10, 20, 40])
    peak, bandwidth = draw.pick([40, 60, 80, 100, 200]), draw.pick([5, 10, 20])
    given = {"weights": millions * 1e6, "peak": peak * 1e9, "bandwidth": bandwidth * 1e9}
    right, wrong = mistaken(token_roofline, bits=bits, tokens=tokens, **given)
    text = (
        f"A model has {millions} million weights of {bits} bits each, and one call takes {tokens} tokens "
        f"through it. A core does {peak} GFLOP/s, and reads {bandwidth} GB/s at the same time. A "
        "multiply-add is two operations, and a GB is 10⁹ bytes. If only the weights count, what is the most "
        "tokens a second that the core can manage?"
    )
    # A fraction would be ruled out at a glance.
    whole = {why: one for why, one in wrong.items() if round(one, 6) % 1 == 0 and "rounds" not in why}
    return None if round(right, 6) % 1 else ask(text, right, whole, "That comes of a faulty estimate. {}")


@question(needs="cache_append")
def cache_mistake(draw: Draw):
    keys, prompt = np.array(draw.picks(range(1, 10), 7)), draw.pick([2, 3])
    calls = [(0, keys[:prompt]), (prompt, keys[prompt:5]), (draw.pick([1, 2, 3]), keys[5:])]
    # Each gives what a call writes, and where. `fed` is the number of keys in the calls before it.
    slips = {
        "It always writes from slot 0 on.": lambda new, start, fed: (new, 0),
        "It writes one slot too late.": lambda new, start, fed: (new, start + 1),
        "It writes one slot too early.": lambda new, start, fed: (new, start - 1),
        "It writes all of a call's keys into the slot `start`.": lambda new, start, fed: (new[-1:], start),
        "It writes only the first key of a call.": lambda new, start, fed: (new[:1], start),
        "It goes on after the last call's keys, whatever `start` is.": lambda new, start, fed: (new, fed),
    }
    wrong = {}
    for sentence, write in slips.items():
        cache, fed = np.zeros((1, 7), int), 0
        for start, new in calls:
            cache, fed = _written(cache, *write(new[:, None], start, fed)), fed + len(new)
        wrong[sentence] = cache[0]
    got = draw.pick(wrong.values())
    code = "\n".join(f"append(cache, new={new.tolist()}, start={start})" for start, new in calls)
    text = (
        "A key-value cache has 7 slots, which hold 0 at first, and each key is one number. A faulty kernel "
        f"makes these calls, and a write outside the cache is lost.\n\n```\n{code}\n```\n\nThe cache now "
        f"holds {printed(got)}. What is the kernel's mistake?"
    )
    return which(text, got, wrong)


@question(needs="quantise_groups")
def rounding_mistake(draw: Draw):
    # Odd scales leave no ties, and each way of grouping finds a whole scale.
    weights = draw.small(6, low=-20, high=20).astype("float64")
    places = draw.pick([[0, 3], [0, 5], [1, 4], [2, 3], [2, 5]])
    weights[places] = draw.picks([21, 35, 63], 2) * draw.small(2, low=-1, high=1)
    groups = weights.reshape(1, 2, 3)
    scales = abs(groups).max(2) / 7
    exact = (groups / scales[..., None]).ravel()
    right, woven = np.rint(exact), weights.reshape(3, 2)
    assert not any(_rounding_faults(groups, right.reshape(1, 2, 3), scales, 8))
    results = {
        "Both groups have one scale, that of the whole row.": np.rint(weights / scales.max()),
        "A group is every second weight, and not neighbours.": np.rint(7 * woven / abs(woven).max(0)).ravel(),
        "The codes are cut off towards 0, and not rounded to the nearest.": np.trunc(exact),
        "The codes are rounded down, towards minus infinity.": np.floor(exact),
    }
    got = draw.pick(results.values())
    text = (
        "This row should be quantised in groups of three neighbours, to codes from -7 to 7. A group's scale "
        "is its largest magnitude over 7. A faulty function gives "
        f"`codes`.{printed(row=weights, codes=got)}What is its mistake?"
    )
    is_telling = len({printed(one) for one in (right, *results.values())}) == 5
    return which(text, got, results) if is_telling else None


@question(needs="pack_nibbles")
def packing_mistake(draw: Draw):
    codes = draw.permutation([*draw.picks(range(-7, 0), 2), *draw.picks(range(1, 8), 2)])
    rows = [row for row in pack_nibbles.table.rows if row.code.endswith(("swapped", "offset", "lost"))]
    words = mistaken(MistakeTable(pack_nibbles.table.steps, rows=rows), codes=codes[None])[1]
    wrong = {sentence: f"`{word.item() % 2**16:#06x}`" for sentence, word in words.items()}
    got = draw.pick(wrong.values())
    text = (
        f"The codes {printed(codes)} should be packed into a 16-bit word. Each code keeps its lowest four "
        f"bits, and the first goes into the word's lowest nibble. A faulty function gives {got}. What is its "
        "mistake?"
    )
    return which(text, got, wrong)
