"""Run the benchmarks, and put their output into docs/benchmarks.md. `make benchmarks` calls this.

python benchmarks/refresh.py [SECTION...]

A section is what lies between `<!-- NAME -->` and `<!-- end -->` on that page.
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs/benchmarks.md"
BUILD_EXAMPLE = """
cmake -S cpp -B $scratch/library && cmake --build $scratch/library && cmake --install $scratch/library --prefix $scratch
cmake -S cpp/example -B $scratch/example -DCMAKE_PREFIX_PATH=$scratch && cmake --build $scratch/example
$python -m graformer_deploy compile --target fused-cpu --out $scratch/bundle
"""
SECTIONS = {
    "cpu": "$python benchmarks/cpu.py --chart docs/speed.png",
    "profile": "$python benchmarks/cpu_profile.py",
    "live": "$python benchmarks/live.py",
    "stream": "$python benchmarks/stream.py",
    "cpp": f"({BUILD_EXAMPLE}) >&2; $scratch/example/lift_example $scratch/bundle 1 1 | sed -n '/loaded in/,$p'",
    "waits": "$python benchmarks/waits.py",
}


def output_of(command: str) -> str:
    """As Markdown: what has no table of its own is set as preformatted text."""
    script = f"python=$0; scratch=$(mktemp -d); trap 'rm -rf $scratch' EXIT; {command}"
    output = subprocess.check_output(["bash", "-eo", "pipefail", "-c", script, sys.executable], cwd=ROOT, text=True)
    return output if "|---|" in output else f"```text\n{output}```\n"


def main(names: list[str]) -> None:
    for name in names or SECTIONS:
        start, end, output = f"<!-- {name} -->\n", "<!-- end -->", output_of(SECTIONS[name])
        before, rest = PAGE.read_text().split(start)
        PAGE.write_text(f"{before}{start}\n{output}\n{rest[rest.index(end) :]}")


if __name__ == "__main__":
    main(sys.argv[1:])
