"""Other answers to 14-serving, for `loopcraft verify`. Students never get this file."""

from course_utils.authoring import right, wrong

FULL_SORT = """
def nucleus(logits, temperature, top_p):
    if temperature == 0:
        return [int(np.argmax(logits))], [1.0]
    chances, tokens = torch.tensor(logits / temperature).softmax(0).sort(descending=True)
    keep = chances.cumsum(0) - chances < top_p
    return tokens[keep], chances[keep] / chances[keep].sum()
"""

LATEST_MATCH = """
def guess(tokens, most):
    for n in (5, 4, 3):
        for at in reversed(range(len(tokens) - n)):
            if tokens[at : at + n] == tokens[-n:]:
                return tokens[at + n : at + n + most]
    return []
"""

ACCEPT_OR_REDRAW = """
def verify(guessed, options, pick):
    for n, token in enumerate(guessed):
        tokens, chances = options(n)
        chance = chances[tokens == token].sum()
        if pick([chance, 1 - chance]) == 1:
            return guessed[:n] + [tokens[pick(chances * (tokens != token))]]
    tokens, chances = options(len(guessed))
    return guessed + [tokens[pick(chances)]]
"""
REDRAW = "return guessed[:n] + [tokens[pick(chances * (tokens != token))]]"
UNTIL_ANOTHER = """while (other := tokens[pick(chances)]) == token:
                pass
            return guessed[:n] + [other]"""

KEEPS_FREED_PAGES = """
class PagePool:
    def __init__(self, pages, page_size):
        self.pages, self.page_size = pages, page_size
        self.counts, self.texts, self.idle = [0] * pages, {}, list(range(pages))

    def free(self):
        return len(self.idle)

    def take(self, prompt, length):
        homes, table, size = {text: page for page, text in self.texts.items()}, [], self.page_size
        while (end := (len(table) + 1) * size) < len(prompt) and tuple(prompt[:end]) in homes:
            table.append(homes[tuple(prompt[:end])])
        idle, need = [page for page in self.idle if page not in table], pages_for(length, size) - len(table)
        if need > len(idle):
            return None
        for page in idle[:need]:
            self.texts.pop(page, None)
        for page in table + idle[:need]:
            self.counts[page] += 1
        self.idle = idle[need:]
        return tuple(table + idle[:need]), len(table) * size

    def publish(self, tokens, table):
        for n in range(len(tokens) // self.page_size):
            self.texts[table[n]] = tuple(tokens[: (n + 1) * self.page_size])

    def release(self, table):
        for page in reversed(table):
            self.counts[page] -= 1
            self.idle += [page] * (self.counts[page] == 0)
"""
FORGET = "self.page_of.pop(self.key_of.pop(page, None), None)"

#: It admits whoever fits, lets the oldest be passed three times, and deals the rows out one at a time.
FAIR_SHARES = """
class Server:
    def __init__(self, model, pool, budget):
        self.model, self.pool, self.budget, self.all, self.passed = model, pool, budget, [], 0

    def submit(self, request):
        need = pages_for(request.length, self.pool.page_size)
        if need > self.pool.pages:
            raise ValueError(f"Only {self.pool.pages} pages exist, and it takes {need}.")
        self.all.append(request)

    def cancel(self, request):
        if request in self.all and request.table:
            self.pool.release(request.table)
        self.all = [other for other in self.all if other is not request]

    def step(self):
        is_blocked = False
        for request in [one for one in self.all if not one.table]:
            if is_blocked and self.passed >= 3:
                break
            if taken := self.pool.take(request.prompt, request.length):
                request.table, request.fed = taken
                self.passed += is_blocked
            is_blocked = is_blocked or not taken
        self.passed *= is_blocked
        admitted = [one for one in self.all if one.table]
        rows = {one: 1 for one in admitted if one.reply}
        for _ in range(self.budget):
            for one in admitted:
                if sum(rows.values()) < self.budget and (rows.get(one, 0) < one.unread or len(admitted) == 1):
                    rows[one] = rows.get(one, 0) + 1
        pieces = [one.piece(count) for one, count in rows.items()]
        for one, piece, logits in zip(rows, pieces, self.model.step(pieces) if pieces else []):
            one.receive(piece, logits)
            self.pool.publish(one.tokens[: one.fed], one.table)
            if one.is_done:
                self.cancel(one)
"""
SHORTEST_FIRST = "self.waiting = deque(sorted([*self.waiting, request], key=lambda one: one.length))"
PUBLISH = "self.pool.publish(request.tokens[: request.fed], request.table)"

KEY_PAGE = "page = tables[first, n]\n                for m"
VALUE_PAGE = "page = tables[first, n]\n                    for slot"
A_VARIABLE = "level = inverse * x[i, g, c]\n                    codes[i, g, c] = T"
A_COPY = """copy = T.alloc_buffer((pages, PAGE), "float32")
            for slot in range(PAGE):
                copy[0, slot] = 0.0
            sums = T.alloc"""
ROWS = "for i in T.parallel(rows):"
IN_CHUNKS = """for part in T.parallel(4):
          for i in range(part * rows // 4, (part + 1) * rows // 4):"""
FUSED = """
def make_round(rows, groups, group, offset):
    @T.prim_func(s_tir=True)
    def round_rows(
        x: T.Buffer((rows, groups, group), "float32"),
        codes: T.Buffer((rows, groups, group), "int8"),
        units: T.Buffer((rows, groups), "float32"),
        excess: T.Buffer((rows, groups), "int32"),
    ):
        for task in T.parallel(rows * groups):
            i = task // groups
            g = task % groups
            top = T.alloc_buffer((1,), "float32")
            top[0] = 0.0
            for c in range(group):
                top[0] = T.max(top[0], T.max(T.abs(x[i, g, c]), T.abs(x[i, g, c] + x[i, g, c ^ 1])))
            units[i, g] = top[0] / 127
            for c in T.vectorized(group):
                codes[i, g, c] = T.int8(T.nearbyint(x[i, g, c] / units[i, g]))
            excess[i, g] = 0
            for c in range(group):
                excess[i, g] += offset * T.int32(codes[i, g, c])

    return round_rows
"""
DOT = "dot(sums[m, :], query[m, quad], keys[k, page, quad, :])"
BY_HAND = """for b in range(4):
                            for s in range(PAGE):
                                sums[m, s] += ((query[m, quad] << (24 - 8 * b)) >> 24) * (
                                    ((keys[k, page, quad, s] << (24 - 8 * b)) >> 24) + 128
                                )"""
PAGES = "range((end + PAGE - 1) // PAGE):\n                "
WHOLE_PAGES = "range(end // PAGE):\n                "

#: Its keys are whole beginnings of prompts.
KEYED_BY_TEXT = """
class PagePool:
    def __init__(self, pages, page_size):
        self.pages, self.page_size, self.count, self.index = pages, page_size, [0] * pages, {}

    def free(self):
        return self.count.count(0)

    def take(self, prompt, length):
        s, table = self.page_size, []
        for n in range((len(prompt) - 1) // s):
            if (key := tuple(prompt[: (n + 1) * s])) not in self.index:
                break
            table.append(self.index[key])
        known, need = len(table) * s, pages_for(length, s) - len(table)
        if need > self.free():
            return None
        table += [page for page, count in enumerate(self.count) if count == 0][:need]
        for page in table:
            self.count[page] += 1
        return table, known

    def publish(self, tokens, table):
        s = self.page_size
        for n in range(len(tokens) // s):
            self.index.setdefault(tuple(tokens[: (n + 1) * s]), table[n])

    def release(self, table):
        for page in table:
            self.count[page] -= 1
        self.index = {key: page for key, page in self.index.items() if self.count[page]}
"""
ADMIT = "while self.waiting and unread < self.budget"
UNSHARED_ROOM = " and pages_for(self.waiting[0].length, self.pool.page_size) <= self.pool.free()"
SENTENCE = 'f"Only {self.pool.pages} pages exist, and it takes {need}."'

ANSWERS = [
    right("round_rows", ("x[i, g, c] * inverse", "x[i, g, c] / units[i, g]"), ("T.nearbyint", "T.round")),
    wrong("round_rows", ("T.abs(a + b)", "0.0"), says="ignores the sums of pairs"),
    wrong("round_rows", ("T.abs(a + b)", "T.abs(a) + T.abs(b)"), says="opposite signs"),
    wrong("round_rows", ("T.abs", ""), code="unit"),
    wrong("round_rows", ("T.nearbyint", ""), code="rounding"),
    wrong("round_rows", ("offset * total", "total"), code="excess"),
    wrong("round_rows", ("offset * total", "128 * total"), code="excess"),
    wrong(
        "round_rows",
        ("codes[i, g, c] = T", A_VARIABLE),
        ("x[i, g, c] * inverse))", "level))"),
        code="vectorized-variable",
    ),
    wrong("round_rows", ("1e-30", "1e-8"), code="unit-floor"),
    wrong("round_rows", ("T.vectorized(group)", "range(group)"), score=1.5),
    wrong("round_rows", ("T.parallel", "range"), score=1.5),
    right("round_rows", FUSED),
    right("round_rows", (ROWS, IN_CHUNKS)),
    wrong("round_rows", (ROWS, "for _ in T.parallel(1):\n          for i in range(rows):"), score=1.5),
    wrong("round_rows", ("T.parallel", "range"), ("range(groups)", "T.parallel(groups)"), score=1.5),
    wrong(
        "integer_schedule",
        ("sch.parallel(panel)", "pass"),
        ("sch.tensorize", "sch.parallel(panel)\n    sch.tensorize"),
        says="then call `decompose_reduction`, and then `tensorize`",
    ),
    wrong(
        "integer_schedule",
        ('zeroing = sch.decompose_reduction("dots", quad)', "pass"),
        ("sch.vectorize(sch.get_loops(zeroing)[-1])", "pass"),
        says="then call `decompose_reduction`, and then `tensorize`",
    ),
    wrong("integer_schedule", ('sch.get_loops("dots")[3:]', 'sch.get_loops("dots")[-4:]'), code="lone-row"),
    right("integer_schedule", ("sch.reorder(quad, *rows, vector,", "sch.reorder(quad, vector, *rows,")),
    right("integer_schedule", ("sch.tensorize", "sch.unroll(quad)\n    sch.tensorize")),
    wrong("integer_schedule", ("sch.tensorize(lane, intrinsic)", "pass"), says="ordinary loops", score=3),
    wrong("integer_schedule", ("sch.reorder(panel, tile,", "sch.reorder(tile, panel,"), score=5),
    wrong(
        "integer_schedule", ("sch.reorder(quad, *rows, vector,", "sch.reorder(*rows, vector, quad,"), score=5
    ),
    wrong("integer_schedule", ("sch.unroll(loop)", "pass"), says="Independent sums", score=5),
    wrong("integer_schedule", ("sch.vectorize(lane)", "pass"), says="Scaling", score=5),
    wrong("integer_schedule", ("[None, 16]", "[None, 8]"), code="tensorize-loops"),
    wrong(
        "integer_schedule",
        ("(lane, intrinsic)", '(lane, signed_dot("llvm").register())'),
        code="fixed-intrinsic",
    ),
    right("paged_attention", ("T.unroll", "range"), ("T.min(PAGE, end - n * PAGE)", "PAGE")),
    wrong("paged_attention", (KEY_PAGE, KEY_PAGE.replace("tables[first, n]", "n")), code="table-ignored"),
    wrong("paged_attention", (VALUE_PAGE, VALUE_PAGE.replace("tables[first, n]", "n")), code="table-ignored"),
    wrong("paged_attention", ("-query_excess[m]", "0"), code="excess"),
    wrong("paged_attention", ("query_units[m] * key_units", "key_units"), code="units"),
    wrong("paged_attention", ("seen[m], end", "end, end"), code="mask"),
    wrong("paged_attention", ("mixed[m, c] = 0.0", "T.evaluate(0)"), code="read-before-written"),
    wrong("paged_attention", ("T.vectorized(strip)", "range(strip)"), says="Values on vectors"),
    wrong("paged_attention", ("sums = T.alloc", A_COPY), says="No copy"),
    wrong(
        "paged_attention",
        (
            "range((end + PAGE - 1) // PAGE):\n                " + KEY_PAGE,
            "range(pages):\n                " + KEY_PAGE,
        ),
        says="Only the user's pages",
    ),
    wrong("paged_attention", (DOT, BY_HAND), says="read without it"),
    wrong(
        "paged_attention", (DOT, BY_HAND), ("s in range(PAGE)", "s in T.vectorized(PAGE)"), says="without it"
    ),
    wrong("paged_attention", (PAGES + KEY_PAGE, WHOLE_PAGES + KEY_PAGE), says="only partly full"),
    wrong(
        "paged_attention", (PAGES + "    " + VALUE_PAGE, WHOLE_PAGES + "    " + VALUE_PAGE), code="last-page"
    ),
    wrong("paged_attention", ("key_units[k, page,", "key_units[k, n,"), says="The keys' units come"),
    right("nucleus", FULL_SORT),
    wrong("nucleus", "def nucleus(logits, temperature, top_p): return likeliest(logits)", code="too-few"),
    wrong("nucleus", ("top_p * total) + 1]", "top_p * total)]"), code="too-few"),
    wrong("nucleus", ("top_p * total) + 1]", "top_p * total) + 2]"), code="too-many"),
    wrong("nucleus", ("/ temperature", "* temperature"), says="multiply by the temperature"),
    wrong("nucleus", ("(logits - logits.max())", "logits"), code="not-finite"),
    wrong("nucleus", ("weights[kept].sum()", "total"), code="sum-not-1"),
    wrong("nucleus", ("likely[np.argsort(-weights[likely])]", "likely"), code="too-many"),
    wrong("nucleus", ("return kept,", "return np.arange(len(kept)),"), code="wrong-chances"),
    right("guess_ahead", LATEST_MATCH),
    right("guess_ahead", ("((6, most), (4, 5), (3, 3), (2, 1))", "((4, 7), (2, 1))")),
    wrong("guess_ahead", "def guess(tokens, most): return []", code="too-many-steps"),
    wrong("guess_ahead", (", 0, -1)", ")"), ("letters.find", "letters.rfind"), code="too-many-steps"),
    wrong("guess_ahead", ("(2, 1)", "(2, 7), (1, 7)"), code="rows-wasted"),
    wrong("guess_ahead", ("min(worth, most)", "worth"), code="guess-too-long"),
    right("verify_guess", ACCEPT_OR_REDRAW),
    right("verify_guess", ACCEPT_OR_REDRAW, (REDRAW, UNTIL_ANOTHER)),
    wrong("verify_guess", "def verify(guessed, options, pick): return guessed", code="biased"),
    wrong("verify_guess", ACCEPT_OR_REDRAW, (" * (tokens != token)", ""), says="second chance"),
    wrong("verify_guess", ("pick(chances)", "chances.argmax()"), code="biased"),
    wrong("verify_guess", ("gained == guessed[: len(gained)]", "not gained"), code="stops-early"),
    wrong(
        "verify_guess", ("gained == guessed[: len(gained)]", "len(gained) <= len(guessed)"), code="goes-on"
    ),
    right("page_pool", KEEPS_FREED_PAGES),
    wrong("page_pool", "class PagePool(PlainPool): pass", code="not-shared"),
    wrong("page_pool", ("table[n - 1] if n else None", "n"), code="wrong-share"),
    wrong("page_pool", (FORGET, "pass"), says="shares a page that was free"),
    wrong("page_pool", ("(len(prompt) - 1) //", "len(prompt) //"), code="wrong-known"),
    wrong("page_pool", ("self.references[page] += 1", "self.references[page] = 1"), code="freed-early"),
    wrong("page_pool", ("fresh > len", "fresh + len(shared) > len"), code="refused"),
    wrong("page_pool", ("self.unused.append(page)", "pass"), code="page-leak"),
    right("page_pool", KEYED_BY_TEXT),
    wrong("page_pool", KEYED_BY_TEXT, ("[: (n", "[n * s : (n"), says="not all those before them"),
    wrong("page_pool", KEYED_BY_TEXT, ("[: (n", "[max(0, n - 1) * s : (n"), says="not all those before them"),
    wrong("page_pool", KEYED_BY_TEXT, (" if self.count[page]}", "}"), says="Forget what a page holds"),
    right("batching_server", FAIR_SHARES),
    wrong("batching_server", (ADMIT, ADMIT + " and len(self.running) < 4"), code="idle-rows"),
    wrong("batching_server", (ADMIT, ADMIT + " and len(self.running) < 32"), code="idle-rows"),
    wrong("batching_server", (ADMIT, ADMIT + UNSHARED_ROOM), says="Shared pages need no room"),
    wrong("batching_server", FAIR_SHARES, (SENTENCE, "self.pool.pages, need"), code="no-reason"),
    wrong("batching_server", ("min(self.budget, 8)", "min(self.budget, 2)"), code="no-guess"),
    wrong("batching_server", "class Server(OneAtATime): pass", code="idle-rows"),
    wrong("batching_server", FAIR_SHARES, ("self.passed >= 3", "False"), code="starved"),
    wrong("batching_server", ("self.waiting.append(request)", SHORTEST_FIRST), code="starved"),
    wrong("batching_server", ("room -= len(pieces[request].tokens)", "pass"), code="over-budget"),
    wrong("batching_server", ("self.pool.release(request.table)", "pass"), code="page-leak"),
    wrong("batching_server", ("self.waiting.remove(request)", "pass"), code="stray-piece"),
    wrong("batching_server", ("> self.pool.pages:", "> 999:"), code="never-fits"),
    wrong("batching_server", ("> self.pool.pages:", "> self.pool.free():"), code="refused"),
    wrong("batching_server", (" + for_guess", ""), code="no-guess"),
    wrong("batching_server", (PUBLISH, "pass"), says="Publish what has been read"),
    wrong("batching_server", ("first.fed = taken", "first.fed = taken[0], 0"), code="not-shared"),
    wrong("batching_server", ("request.tokens[: request.fed]", "request.prompt"), code="published-early"),
    wrong(
        "batching_server",
        ("first.fed = taken", "first.fed = taken[0], 2"),
        (PUBLISH, "pass"),
        code="wrong-logits",
    ),
    wrong(
        "batching_server",
        ("if not self.running:\n            return", "pass"),
        ("// len(self.running)", ""),
        code="calls",
    ),
]
