"""Time microbenchmarks on this GPU, and write the readings that its cost estimates rest on."""

import argparse
import os
from pathlib import Path

import msgspec

from ..errors import UsageError


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("readings", type=Path, help="the JSON file to write")
    parser.add_argument(
        "--workers",
        type=int,
        default=min(os.cpu_count() or 1, 16),
        help="processes that prepare the microbenchmarks; each takes up to 4 GB of the GPU",
    )
    parser.add_argument(
        "--warm-up", type=float, default=600, metavar="SECONDS", help="the most time for that"
    )


def run(args: argparse.Namespace) -> int:
    import torch

    from ..cost.calibrate.cases import microbenchmarks
    from ..cost.calibrate.measure import measure

    if not torch.cuda.is_available():
        raise UsageError("calibrating needs a CUDA GPU")
    measured = measure(microbenchmarks(), args.workers, args.warm_up)
    args.readings.write_bytes(msgspec.json.encode(measured))
    failed = [each for each in measured.readings if each.error]
    for each in failed[:20]:
        print(f"failed: {each.case.family} {each.case.params}: {each.error}")
    print(f"{len(measured.readings)} readings in {measured.seconds} s, {len(failed)} failed")
    return 0
