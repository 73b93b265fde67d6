import argparse
import os
from pathlib import Path

if __name__ == "__main__":
    # These hold OpenBLAS to an older processor's kernels. They must go before NumPy loads.
    for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(variable, None)
    from tests.benchmarks import (
        accuracy,
        breadth,
        features,
        federation,
        limits,
        local,
        pages,
        pooling,
        privacy,
        shapes,
        validity,
    )

    quick = [
        federation.job,
        federation.rounds,
        federation.cold,
        local.step,
        local.load,
        local.predict,
    ]
    slow = [
        federation.regression,
        federation.sites,
        federation.hospitals,
        federation.soak,
        local.describe,
        local.large,
        shapes.shapes,
        shapes.delay,
        shapes.large_regression,
        limits.most_rounds,
        limits.largest_model,
        limits.largest_source,
        limits.most_sites,
        features.features,
        breadth.breadth,
        pages.pages,
        accuracy.accuracy,
        pooling.pooling,
        privacy.privacy,
        privacy.private_job,
        validity.validity,
        validity.membership,
    ]
    known = {benchmark.__name__: benchmark for benchmark in quick + slow}
    parser = argparse.ArgumentParser(
        "make bench ARGS=",
        epilog="\n".join(f"{name:<10} {one.__doc__}" for name, one in known.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: the first six below")
    parser.add_argument("--flare", type=Path, help="a virtual environment with nvflare and torch")
    parser.add_argument("--flower", type=Path, help="a virtual environment with flwr and torch")
    parser.add_argument("--against", type=Path, help="only compare with this other checkout")
    parser.add_argument("--earlier", type=Path, nargs="+", help="checkouts, for `shapes`")
    arguments = parser.parse_args()
    if arguments.against:
        raise SystemExit(federation.against(arguments.against.resolve()))
    if unknown := set(arguments.names) - known.keys():
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    peers = {peer: path for peer in ("flare", "flower") if (path := getattr(arguments, peer))}
    for benchmark in [known[name] for name in arguments.names] or quick:
        benchmark({"earlier": arguments.earlier or ()} if benchmark is shapes.shapes else peers)
