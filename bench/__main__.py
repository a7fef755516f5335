"""Print the benchmarks: `python -m bench [NAME ...] [--write]`."""

import argparse
import importlib
import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
QUICK = ["chains", "steps", "fields", "tools"]
SLOW = [
    "laws",
    "blocks",
    "traced",
    "ranking",
    "tasks",
    "jobs",
    "gpu",
    "memory",
    "restoration",
    "restoration_time",
    "captures",
    "samplers",
    "clients",
    "poster",
    "pictures",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help=f"default: {' '.join(QUICK)}; also: {' '.join(SLOW)}")
parser.add_argument("--write", action="store_true", help="also replace the tables in docs/")
arguments = parser.parse_args()

for module in arguments.names or QUICK:
    for name, text in importlib.import_module(f"bench.{module}").measure():
        print(f"\n## {name}\n\n{text}", flush=True)
        for page in DOCS.glob("*.md") if arguments.write else ():
            old = page.read_text("utf-8")
            if found := re.search(f"(?s)<!-- {name} -->\n(.*?)<!-- end -->", old):
                page.write_text(f"{old[: found.start(1)]}{text}\n{old[found.end(1) :]}", "utf-8")
