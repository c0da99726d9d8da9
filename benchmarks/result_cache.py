"""Runs named measurements, caches each result in a JSON file so that an interrupted run resumes, and prints tables."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

type Rows = list[dict[str, object]]


def add_cache_options(parser: argparse.ArgumentParser, default_path: str) -> None:
    parser.add_argument("--results", type=Path, default=Path(default_path), help="the cache (default: %(default)s)")
    parser.add_argument("--only", nargs="+", default=[""], metavar="PREFIX", help="select measurements by name prefix")
    parser.add_argument("--again", action="store_true", help="repeat the selected measurements even if cached")


def run_cached_measurements(
    parser: argparse.ArgumentParser, options: argparse.Namespace, measurements: Mapping[str, Callable[[], Rows]]
) -> None:
    """Run the measurements that `options` select, and print their rows. Each is named "TABLE/DETAIL"."""
    selected_names = [name for name in measurements if name.startswith(tuple(options.only))]
    if not selected_names:
        parser.error(f"--only matches none of: {', '.join(measurements)}")
    results = json.loads(options.results.read_text(encoding="utf-8")) if options.results.exists() else {}
    for name in selected_names:
        if options.again or name not in results:
            print(name, file=sys.stderr, flush=True)
            results[name] = measurements[name]()
            temporary_path = options.results.with_suffix(".part")
            temporary_path.write_text(json.dumps(results, indent=1), encoding="utf-8")
            temporary_path.replace(options.results)
    print_tables({name: results[name] for name in selected_names})


def print_tables(results: Mapping[str, Rows]) -> None:
    """Print a Markdown table for each TABLE among the names "TABLE/DETAIL"."""
    rows_by_table: dict[str, Rows] = {}
    for name, rows in results.items():
        rows_by_table.setdefault(name.partition("/")[0], []).extend(rows)
    for title, rows in rows_by_table.items():
        print(f"\n## {title}\n")
        _print_row(rows[0].keys())
        _print_row(["---"] * len(rows[0]))
        for row in rows:
            _print_row(row.values())


def _print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(format_cell, cells)), "|")


def format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
