"""`npu superopt`: a NumPy function to NKI source."""

import argparse
import json
from pathlib import Path

from npu.dialects.errors import NpuError
from npu.tools.arguments import add_kernel_arguments, bindings, output_path, typed_kernel
from npu.tools.progress import progress_bar

HELP = "search for the fastest Trainium kernel that is proved equal to a NumPy function"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("kernel", metavar="FILE.py:FUNCTION", help="a function of arrays, in plain NumPy")
    add_kernel_arguments(parser)
    add("--target", required=True, metavar="CHIP", help="trn1, trn2 or a TOML file")
    add("-o", "--output", type=output_path, required=True, metavar="DIR", help="the compile folder")
    add("-O", dest="effort", type=int, choices=(0, 1, 2), default=1, help="how many variants to tile: 1, 2 or 8")
    add("--times", type=Path, metavar="times.json", help="what time_on_device.py measured; it overrides the model")
    add("--check", action=argparse.BooleanOptionalAction, help="compare with float64 (default: unless it is huge)")
    caching = parser.add_mutually_exclusive_group()
    caching.add_argument("--cache", type=output_path, metavar="DIR", help="(default: ~/.cache/npu-opt)")
    caching.add_argument("--no-cache", action="store_true", help="neither read nor write results and proofs")


def run(args: argparse.Namespace) -> None:
    with progress_bar() as progress:
        from npu.compiler.frontends.binding import bound_arrays
        from npu.compiler.storage.cache import default_cache
        from npu.compiler.storage.files import require_writable
        from npu.compiler.workflows.superopt import superoptimize

        require_writable(args.output, is_folder=True)
        program = superoptimize(
            typed_kernel(args.kernel, args).binding(bound_arrays(bindings(args))),
            args.target,
            args.shape or {},
            effort=args.effort,
            times=args.times and _read_times(args.times),
            check=args.check,
            cache=None if args.no_cache else args.cache or default_cache(),
            progress=progress,
        )
        program.save(args.output)
    print(program.summary())


def _read_times(path: Path) -> dict[str, float]:
    try:
        times = {name: float(seconds) for name, seconds in json.loads(path.read_bytes()).items()}
    except OSError as error:
        raise NpuError(f"cannot read the file: {error.strerror}", str(path)) from None
    except (ValueError, TypeError, AttributeError, RecursionError):
        times = {}
    if not times or not all(name.isalnum() for name in times):
        raise NpuError("expected a JSON object of seconds by candidate, as time_on_device.py writes", str(path))
    return times
