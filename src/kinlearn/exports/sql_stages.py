"""A query's working columns, each in the first SELECT at which all that it needs is known."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kinlearn.exports.sql_dialects import Engine, joined

# A reference to a working column. No text in a query holds these control characters.
_REFERENCE = re.compile("\x01(\\d+)\x02")
EARLIER = "\x03"  # in a join, the stage that is being joined


class _Working(NamedTuple):
    sql: str
    join: str
    stage: int
    needs: frozenset[int]


class Stages:
    """The first working columns are the table's `columns`. All names start with the `prefix`."""

    def __init__(self, engine: Engine, prefix: str, columns: Sequence[str]) -> None:
        self.engine, self.prefix, self.tables = engine, prefix, list[str]()
        self.columns = [_Working(engine.name(name), "", 0, frozenset()) for name in columns]
        self.cells = {name: f"\x01{k}\x02" for k, name in enumerate(columns)}
        self._known: dict[tuple[str, str], str] = {}

    def column(self, sql: str, join: str = "") -> str:
        """A reference to a column that holds this expression, which may use the `join`."""
        if (sql, join) not in self._known:
            needs = frozenset(map(int, _REFERENCE.findall(sql + join)))
            stage = 1 + max((self.columns[k].stage for k in needs), default=0)
            self._known[sql, join] = f"\x01{len(self.columns)}\x02"
            self.columns.append(_Working(sql, join, stage, needs))
        return self._known[sql, join]

    def lookup(
        self, keys: Sequence[str], names: Sequence[str], rows: Sequence[Sequence[str]]
    ) -> tuple[str, str]:
        """The name of a new table, and its join. A row has the keys' values, then the others."""
        name, own = f"{self.prefix}table{len(self.tables)}", [f"k{k}" for k in range(len(keys))]
        self._check_width(len(keys) + len(names), "for a group's coefficients or the trees' splits")
        self.tables.append(self.engine.table(name, [*own, *names], rows))
        match = " AND ".join(f"{name}.{a} = {b}" for a, b in zip(own, keys, strict=True))
        return name, f"\n  LEFT JOIN {name} ON {match}"

    def _check_width(self, count: int, purpose: str) -> None:
        if count > self.engine.most_columns:
            raise ValueError(
                f"The query needs {count:,} columns {purpose}, and {self.engine.title} allows "
                f"{self.engine.most_columns:,}: use fewer, or export --to python or onnx."
            )

    def _written(self, sql: str) -> str:
        return _REFERENCE.sub(rf"t.{self.prefix}\1", sql)

    def _first(self, source: str, outputs: Sequence[str]) -> str:
        engine, prefix, alias = self.engine, self.prefix, f"{self.prefix}source"
        is_joined = engine.keeps_columns == "join"
        own = self.columns[: len(self.cells)]
        parts = [f"{alias}.{each.sql}{engine.exact} AS {prefix}{k}" for k, each in enumerate(own)]
        if engine.keeps_columns == "row":
            parts.append(f"{engine.whole_row(alias)} AS {prefix}row")
        elif not is_joined:
            parts.append(f"{alias}.*")
        parts.append(f"{'ROW_NUMBER() OVER ()' if engine.keeps_order else 1} AS {prefix}order")
        # If the table has a column of a new one's name, that is ambiguous, and so an error. Engines
        # would otherwise return both, and the old one is the first.
        names = list(map(engine.name, outputs))
        return (
            f"SELECT {'DISTINCT ' * is_joined}{', '.join(parts)}\n  FROM {source} AS {alias} CROSS JOIN "
            f"(SELECT {', '.join(f'1 AS {name}' for name in names)}) AS {prefix}new_columns\n"
            f"  WHERE {' AND '.join(f'{name} = 1' for name in names)}"
        )

    def query(self, source: str, outputs: dict[str, str]) -> tuple[list[str], str]:
        """The common table expressions, and the SELECT that adds the `outputs` to the `source`."""
        engine, prefix, n_cells = self.engine, self.prefix, len(self.cells)
        wanted = set(map(int, _REFERENCE.findall("".join(outputs.values()))))
        n_stages = max((self.columns[k].stage for k in wanted), default=0)
        wanted |= set(range(n_cells)) if engine.keeps_columns == "join" else set()
        last_use, by_stage = dict.fromkeys(wanted, n_stages + 1), defaultdict(list)
        for k in reversed(range(n_cells, len(self.columns))):
            if k in last_use:
                by_stage[(each := self.columns[k]).stage].append(k)
                last_use |= {j: max(last_use.get(j, 0), each.stage) for j in each.needs}
        parts = [*self.tables, f"{prefix}stage0 AS ({self._first(source, list(outputs))})"]
        held = list(range(n_cells))
        for n in range(1, n_stages + 1):
            if engine.keeps_columns == "exclude":
                kept = ["t.*"]
            else:
                held = [k for k in held if last_use.get(k, 0) > n]
                always = ["order", *["row"] * (engine.keeps_columns == "row")]
                kept = [f"t.{prefix}{k}" for k in [*always, *map(str, held)]]
            new = by_stage[n][::-1]
            self._check_width(len(kept) + len(new), "at once")
            added = engine.added(
                ",\n    ".join(f"{self.columns[k].sql} AS {prefix}{k}" for k in new)
            )
            joins = "".join(dict.fromkeys(self.columns[k].join for k in new))
            select = (
                f"SELECT {', '.join(kept)},\n    {added}\n  FROM {prefix}stage{n - 1} AS t{joins}"
            )
            select = self._written(select).replace(EARLIER, f"{prefix}stage{n - 1}")
            # A stage that is read twice must number its rows once.
            is_reread = any(EARLIER in self.columns[k].join for k in by_stage[n + 1])
            parts.append(
                f"{prefix}stage{n} AS {'MATERIALIZED ' if is_reread else engine.fence}({select})"
            )
            held += new
        final, names = f"{prefix}stage{n_stages} AS t", map(engine.name, outputs)
        pairs = zip(map(self._written, outputs.values()), names, strict=True)
        results = "".join(f",\n  {sql} AS {name}" for sql, name in pairs)
        if engine.keeps_columns == "join":
            own = enumerate(self.columns[:n_cells])
            match = joined(
                [f"t.{prefix}{k} {engine.same} d.{c.sql}" for k, c in own], "AND", "1 = 1"
            )
            return parts, f"SELECT d.*{results}\nFROM {source} AS d LEFT JOIN {final} ON {match}"
        working = ", ".join(f"{prefix}{k}" for k in ["order", *map(str, held)])
        is_row = engine.keeps_columns == "row"
        whole = engine.spread_row(f"t.{prefix}row") if is_row else f"t.* EXCLUDE ({working})"
        order = f" ORDER BY t.{prefix}order" * engine.keeps_order
        return parts, f"SELECT {whole}{results}\nFROM {final}{order}"
