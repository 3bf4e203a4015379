"""Run benchmarks, and write their tables into the docs.

    python benchmarks/run.py                 all of them
    python benchmarks/run.py svm_peers       those named

Each is a module here whose `report()` returns Markdown. It runs in a process of its own, on one
thread unless it asks for more, and replaces the text between its two markers in docs/.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
SECTION = re.compile(r"(<!-- benchmark: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)
THREAD_LIMITS = [f"{name}_NUM_THREADS" for name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")]
THREAD_LIMITS.append("POLARS_MAX_THREADS")


def measure(name):
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "report.md"  # peers write to standard output
        code = f"import {name}; open({str(result)!r}, 'w', encoding='utf-8').write({name}.report())"
        environment = os.environ | dict.fromkeys(THREAD_LIMITS, "1")
        environment.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed library has its bytecode
        subprocess.run([sys.executable, "-c", code], cwd=HERE, env=environment, check=True)
        return result.read_text(encoding="utf-8")


def main(names):
    pages = sorted((HERE.parent / "docs").rglob("*.md"))
    homes = {m[2]: page for page in pages for m in SECTION.finditer(page.read_text("utf-8"))}
    if unknown := set(names) - set(homes):
        sys.exit(f"No benchmark named {', '.join(unknown)}; there are {', '.join(homes)}.")
    for name in names or homes:
        report = measure(name)
        print(f"\n{name}\n\n{report}\n", flush=True)

        def fill(match, name=name, report=report):
            return f"{match[1]}{report}\n{match[3]}" if match[2] == name else match[0]

        homes[name].write_text(SECTION.sub(fill, homes[name].read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
