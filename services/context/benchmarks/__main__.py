import argparse
import importlib
import os
import platform

BENCHMARKS = ["latency", "overload", "restarts", "soak", "limits", "slow_stores"]

parser = argparse.ArgumentParser(prog="make bench ARGS=")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}")
names = parser.parse_args().names or BENCHMARKS
if unknown := set(names) - {*BENCHMARKS, "record_counts"}:
    parser.error(f"no such benchmark: {', '.join(unknown)}")

print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores")
for name in names:
    importlib.import_module(f"benchmarks.{name}").main()
