"""`loopcraft site`."""

from pathlib import Path

import click

from autograder.course import Course


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="Default: site/ in the course.")
@click.option("--no-solutions", is_flag=True, help="Leave out every answer, even of lessons that are over.")
@click.option(
    "--solutions",
    "named",
    multiple=True,
    metavar="NAME",
    help="Show this lesson's solutions though it is not over, or `all`. May be given several times.",
)
@click.option(
    "--jobs",
    type=click.IntRange(min=1),
    help="Lessons to run at once; default: 1. More is quicker, but spoils the timings, and the pages say so.",
)
def command(
    names: tuple[str, ...], out: Path | None, no_solutions: bool, named: tuple[str, ...], jobs: int | None
) -> None:
    """Run the lessons and publish them as HTML that works offline.

    In a course that has a class, only the lessons that are over for everybody show their solutions.
    """
    from autograder.site.publish import publish

    if no_solutions and named:
        raise click.UsageError("--no-solutions does not go with --solutions.")
    course = Course.find()
    out = out or course.root / "site"
    count = len(course.lessons(names))
    click.echo(f"Running {count} lesson{'' if count == 1 else 's'}, unless unchanged since the last time.")
    warnings = publish(
        course,
        out,
        names,
        solutions=not no_solutions,
        named=course.lessons() if "all" in named else named,
        jobs=jobs,
        say=click.echo,
        on_done=lambda name: click.echo(f"  {name}"),
    )
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(f"The site is at {out / 'index.html'}")
