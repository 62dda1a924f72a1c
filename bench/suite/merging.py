"""Merges a partial run into a page. Figures of different runs cannot be compared, so no table ever mixes them."""

import re

from .tables import CAPTION, table

CAPTION_OR_TABLE = re.compile(rf"^({re.escape(CAPTION)}.*)|^((?:\|.*\n?)+)", re.MULTILINE)
Rows = list[list[str]]


def read_tables(text: str) -> list[tuple[str, Rows]]:
    """Each table's caption, which is the last one before it, and its rows without the rule under the heading."""
    tables, caption = [], ""
    for new_caption, lines in CAPTION_OR_TABLE.findall(text):
        caption = new_caption or caption
        if lines:
            heading, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines.splitlines())
            tables.append((caption, [heading, *rows]))
    return tables


def cases_down(rows: Rows) -> Rows:
    """Turns a table so that each row is a case, or back again. Those of workloads, habits and tools are so already."""
    if rows[0][0].startswith(("workload", "habit", "seconds")):
        return rows
    return [list(column) for column in zip(*rows, strict=True)]


def merge(old: str, new: str) -> str:
    """The new figures, and then what is left of each old table without the cases that were measured again."""
    measured = {(rows[0][0], case[0]) for _, rows in read_tables(new) for case in cases_down(rows)[1:]}
    parts, last_caption = [new], ""
    for caption, rows in read_tables(old):
        heading, *cases = cases_down(rows)
        if kept := [case for case in cases if (heading[0], case[0]) not in measured]:
            parts += [caption] if caption != last_caption else []
            parts.append(table(cases_down([heading, *kept])))
            last_caption = caption
    return "\n\n".join(parts)
