"""The ledger for an operator or an auditor: by study or run, summed up, and as a spreadsheet."""

import csv
import io
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from rarefed_node import views
from rarefed_node.control import ledger_words
from rarefed_node.control.store import Store
from rarefed_shared.text_cells import as_text_cell

_BLOCK = 2_000  # entries. The store is free for the node's work between two blocks
_DIGEST = "(SELECT digest FROM requests WHERE id = :study)"
_OF_STUDY = f"""ledger.id IN (
    SELECT id FROM ledger WHERE run_id IN (SELECT run_id FROM standings WHERE digest = {_DIGEST})
    UNION ALL SELECT id FROM ledger WHERE run_id IS NULL AND json_extract(figures, '$.study') IN
        (SELECT id FROM requests WHERE digest = {_DIGEST}))"""
_NAME = """(SELECT json_extract(study, '$.name') FROM studies WHERE digest = coalesce(
    (SELECT digest FROM standings WHERE standings.run_id = ledger.run_id),
    (SELECT digest FROM requests WHERE requests.id = json_extract(figures, '$.study'))))"""
# An entry's figures without their values, which few entries then differ in.
_OUTLINE = """(SELECT json_group_object(key, iif(key = 'summed', json(value), 1))
    FROM json_each(figures) WHERE value NOT IN ('[]', 0))"""
_COLUMNS = ("id", "at", "study", "run_id", "kind", "words", "masked", "bytes", "sha256")


def _entry(row: sqlite3.Row) -> views.LedgerEntry:
    figures = json.loads(row["figures"])
    readable, summed = ledger_words.what_left(figures if row["bytes"] else {}, row["masked"])
    words = ledger_words.OF_KINDS.get(row["kind"], row["kind"])
    more = {"figures": figures, "words": words, "readable": readable, "summed": summed}
    return views.LedgerEntry(**dict(row) | more)


@dataclass(frozen=True)
class LedgerReader:
    store: Store
    run: str | None = None
    study: str | None = None  # the id of one of its requests

    def _rows(self, columns: str, before: int, limit: int) -> list[sqlite3.Row]:
        filters = [_OF_STUDY] * bool(self.study) + ["run_id = :run"] * bool(self.run)
        where = " AND ".join(["id < :before", *filters])
        values = {"run": self.run, "study": self.study, "before": before or 2**62, "limit": limit}
        with self.store.transaction() as db:
            query = f"SELECT {columns} FROM ledger WHERE {where} ORDER BY id DESC LIMIT :limit"
            return db.execute(query, values).fetchall()

    def newest(self, before: int, limit: int) -> list[views.LedgerEntry]:
        columns = f"*, id IN (SELECT entry FROM terms) AS has_terms, {_NAME} AS study"
        return list(map(_entry, self._rows(columns, before, limit)))

    def summary(self) -> views.LedgerSummary:
        lines: dict[tuple[str, bool], list[int]] = {}
        contents: dict[tuple[bool, str], None] = {}
        columns, before = f"id, kind, masked, bytes, {_OUTLINE}", 0
        while rows := self._rows(columns, before, _BLOCK):
            before = rows[-1]["id"]
            for _, kind, masked, size, outline in rows:
                lines.setdefault((kind, masked), []).append(size)
                if size:
                    contents[masked, outline] = None
        left = [
            ledger_words.what_left(json.loads(one), masked) for masked, one in reversed(contents)
        ]
        return views.LedgerSummary(
            messages=sum(len(sizes) for sizes in lines.values() if any(sizes)),
            bytes=sum(map(sum, lines.values())),
            readable=list(dict.fromkeys(one for readable, _ in left for one in readable)),
            summed=list(dict.fromkeys(one for _, summed in left for one in summed)),
            lines=[
                views.LedgerLine(
                    words=ledger_words.OF_KINDS.get(kind, kind),
                    masked=masked,
                    entries=len(sizes),
                    bytes=sum(sizes),
                )
                for (kind, masked), sizes in reversed(lines.items())
            ],
        )

    def as_csv(self) -> Iterator[str]:
        """With the mark by which a spreadsheet knows UTF-8."""
        yield "\ufeff" + ",".join((*_COLUMNS, "readable", "summed", "figures")) + "\r\n"
        before = 0
        while entries := self.newest(before, _BLOCK):
            writer = csv.writer(text := io.StringIO())
            for one in entries:
                cells = [getattr(one, name) for name in _COLUMNS]
                cells += ["; ".join(one.readable), "; ".join(one.summed), json.dumps(one.figures)]
                writer.writerow(as_text_cell(c) if isinstance(c, str) else c for c in cells)
            before = entries[-1].id
            yield text.getvalue()
