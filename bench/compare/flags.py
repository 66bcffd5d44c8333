"""The flags that every race takes."""

import argparse
import os
from pathlib import Path


def race_parser(command: str, description: str, only: str) -> argparse.ArgumentParser:
    """`only` is the help of --only."""
    parser = argparse.ArgumentParser(f"./run {command}", description=description)
    parser.add_argument("--only", metavar="REGEX", default="", help=only)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, os.cpu_count() or 1}))
    parser.add_argument("--rounds", type=int, default=8, help="turns for each contender")
    parser.add_argument("--build", type=Path, default=Path("build/default/bin"), help="the folder of heed_bridge.so")
    return parser
