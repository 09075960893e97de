"""How often the judge is right about mutated and rewritten solutions. Run from the checkout, on Linux:

python -m benchmarks.diagnosis [--mutants N] [--rewrites N] [--seed N] [--verbose]
"""

import os
from collections import Counter

import click


@click.command()
@click.option("--mutants", default=200)
@click.option("--rewrites", default=50)
@click.option("--seed", default=0)
@click.option("--verbose", is_flag=True, help="Print each variant that was misjudged or not located.")
def main(mutants: int, rewrites: int, seed: int, verbose: bool) -> None:
    # The study forks, which is safe only while no thread pool exists.
    os.environ.update(TVM_NUM_THREADS="1", OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    from tests.variants.study import study

    counts: Counter[str] = Counter()
    for outcome in study(mutants, rewrites, seed):
        if outcome.truth == "wrong":
            verdict = "ACCEPTED" if outcome.passed else "located" if outcome.located else "not located"
        else:
            verdict = (
                "accepted" if outcome.passed else "REJECTED" if outcome.truth == "right" else "marked down"
            )
        counts[f"{outcome.truth}, {verdict}"] += 1
        if verbose and verdict not in ("located", "accepted"):
            variant = outcome.variant
            now = [variant.source.splitlines()[line - 1].strip() for line in variant.lines] or [
                variant.source
            ]
            print(
                f"--- {outcome.truth}, {verdict}: {variant.statement}\n{' '.join(now)}\n{outcome.report}",
                flush=True,
            )
    for name, count in sorted(counts.items()):
        print(f"{name:24}{count:4}")
    wrong = sum(count for name, count in counts.items() if name.startswith("wrong"))
    print(f"Located: {counts['wrong, located'] / max(wrong, 1):.1%} of {wrong} wrong variants")


if __name__ == "__main__":
    main()
