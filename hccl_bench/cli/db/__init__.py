"""hccl-bench db"""

import click

from hccl_bench.cli.db import add, check, export, fit, query


@click.group(
    short_help="Add to, check, query, fit and export the database.",
    commands=[add.add, check.check, query.query, fit.fit, export.export],
)
def db() -> None:
    """The communication database that msmodeling reads.

    \b
    Example:
      hccl-bench db check results/db
    """
