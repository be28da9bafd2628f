"""strip."""

from pathlib import Path
from typing import Annotated

from typer import Option

from graformer_deploy.cli import options as o
from graformer_deploy.cli.output import print_json
from graformer_deploy.errors import InputError
from graformer_deploy.runtime.backends import BACKENDS


def strip(
    bundle: o.BundlePath,
    backend: Annotated[list[str], Option(help=f"One to keep, of {', '.join(BACKENDS)}; repeat it for more.")],
    out: Annotated[Path, Option(help="The new bundle's directory.")],
    json: o.Json = False,
) -> None:
    """Copy a bundle with only what some backends need on a device."""
    from graformer_deploy.bundle.directory import MANIFEST, SEAL, check_destination, read_bundle, write_bundle
    from graformer_deploy.export.strip import strip as stripped_to
    from graformer_deploy.system.files import printable

    whole = read_bundle(bundle)
    if out.exists() and out.samefile(bundle):
        raise InputError(f"stripping {printable(bundle)} in place would lose its checkpoint; choose another --out")
    check_destination(out)
    stripped = stripped_to(whole, backend)
    write_bundle(stripped, out)

    backends = stripped.manifest.backend_order
    size_bytes = sum((out / name).stat().st_size for name in [MANIFEST, SEAL, *stripped.files])
    if json:
        print_json({"bundle": printable(out), "backends": backends, "bytes": size_bytes})
    else:
        print(f"Wrote {printable(out)}: {size_bytes / 1e6:.1f} MB, for {' and '.join(backends)}.")
