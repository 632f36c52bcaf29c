import argparse
import importlib
import os
import platform
from pathlib import Path

BENCHMARKS = [
    "caching",
    "real_cache",
    "memories",
    "journal",
    "planted",
    "next_turn",
    "interfaces",
    "replaying",
    "behind_envoy",
    "agents",
    "worst_cases",
    "latency",
    "overload",
]

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}")
parser.add_argument("--usage", type=Path, metavar="FILE", help="compare counts with these bills")
parser.add_argument("--runs", type=Path, metavar="FILE", help="clear these agents' old results")
parser.add_argument("--logs", type=Path, metavar="FOLDER", help="replay these Claude Code logs")
args = parser.parse_args()
names = args.names or ([] if args.usage or args.runs or args.logs else BENCHMARKS)
if unknown := set(names) - {*BENCHMARKS, "record_counts"}:
    parser.error(f"no such benchmark: {', '.join(unknown)}")

print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
if args.usage:
    importlib.import_module("benchmarks.counting").main(args.usage)
if args.runs:
    importlib.import_module("benchmarks.clearing").main(args.runs)
if args.logs:
    importlib.import_module("benchmarks.real_bills").main(args.logs)
for name in names:
    importlib.import_module(f"benchmarks.{name}").main()
