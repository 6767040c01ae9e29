"""Time microbenchmarks on this GPU, and fit the rates for its cost estimates."""

import argparse
import os
from pathlib import Path

import msgspec

from .. import launch
from ..calibrate.cases import microbenchmarks
from ..calibrate.readings import Readings
from ..errors import UsageError
from ..rules.releases import series

_MAX_ERRORS_SHOWN = 5


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rates", type=Path, metavar="FILE", help="default: among the baselines")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--save-readings", type=Path, metavar="FILE", help="save the raw times")
    source.add_argument(
        "--readings", type=Path, metavar="FILE", help="fit saved times, with no GPU"
    )
    parser.add_argument(
        "--workers",
        type=int,
        default=min(os.cpu_count() or 1, 4),
        help="processes that prepare the microbenchmarks; each takes up to 4 GB of the GPU",
    )
    parser.add_argument(
        "--warm-up",
        type=float,
        default=600,
        metavar="SECONDS",
        help="the time limit for preparing them",
    )


def run(args: argparse.Namespace) -> int:
    import torch

    from ..calibrate.counting import fit_readings
    from ..compile.targets import unmet_need
    from ..cost.price import rates

    if args.workers < 1:
        raise UsageError("--workers is at least 1")
    measured = _read(args.readings) if args.readings else _measure(args)
    failed = [each for each in measured.readings if each.error]
    print(f"{measured.gpu}: {len(measured.readings) - len(failed)} readings, {len(failed)} failed")
    for error in list(dict.fromkeys(each.error for each in failed))[:_MAX_ERRORS_SHOWN]:
        print(f"  {error}")
    if need := unmet_need("sm_90"):
        raise UsageError(f"the microbenchmarks are counted on a simulated GPU, but {need}")
    if series(measured.torch) != series(torch.__version__):
        print(
            f"they were taken with torch {measured.torch}, whose fused kernels may differ from "
            f"those of {torch.__version__}: fit them with that release"
        )
    fitted = fit_readings(measured)
    path = args.rates or rates.calibration_path(launch.baselines_folder(), measured.gpu)
    rates.write(path, fitted)
    if fitted.assumed:
        print(f"assumed, since no microbenchmark measures them: {'; '.join(fitted.assumed)}")
    print(f"wrote {path}")
    return 0


def _read(path: Path) -> Readings:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Readings)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} holds no readings: {error}") from None


def _measure(args: argparse.Namespace) -> Readings:
    import torch

    from ..calibrate.host import measure_host
    from ..calibrate.measure import measure

    if not torch.cuda.is_available():
        raise UsageError("calibrating needs a CUDA GPU, or --readings from one")
    if args.save_readings:
        args.save_readings.touch()  # a wrong path should not cost the measurement
    measured = measure(microbenchmarks(), args.workers, args.warm_up)
    measured.host = measure_host()
    if args.save_readings:
        args.save_readings.write_bytes(msgspec.json.encode(measured))
    return measured
