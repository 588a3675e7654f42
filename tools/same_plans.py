"""Checks that two builds of the command compile models to the same steps and packed weights.

Run it around a change that should only move code:

    python tools/same_plans.py OLD/hardwire target/release/hardwire zoo/* -- --target avx2
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any


def build(command: Path, model: Path, options: list[str], out: Path) -> Path:
    subprocess.run(
        [command, "build", model, *options, "--out", out], check=True, stdout=subprocess.DEVNULL
    )
    return out


def without_empty(value: Any) -> Any:
    """A field that is absent means the same as one that is empty."""
    if isinstance(value, list):
        return [without_empty(item) for item in value]
    if isinstance(value, dict):
        return {key: without_empty(item) for key, item in value.items() if item != []}
    return value


def contents(file: Path) -> dict[str, Any]:
    plan = json.loads(file.read_bytes())
    parts = without_empty(plan["plan"]["program"])
    # Version 1 did not store it.
    del parts["threads"]
    for step in (step for schedule in parts["schedules"] for step in schedule["steps"]):
        # The key is a hash of the source's text. The size of its machine code is compared instead.
        step.get("Launch", {}).get("launch", {}).pop("kernel", None)
    return {**parts, "weights": plan["weights"], "size of the GPU code": len(plan["objects"])}


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description="Compares the plans of two builds.")
    parser.add_argument("old", type=Path)
    parser.add_argument("new", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments, options = parser.parse_args(sys.argv[1:split]), sys.argv[split + 1 :]
    failures = 0
    for model in arguments.models:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            stored = build(arguments.old, model, options, folder / "old.plan")
            old = contents(build(arguments.new, stored, [], folder / "old.json"))
            new = contents(build(arguments.new, model, options, folder / "new.json"))
        changed = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
        print(f"{model}: {'differs in ' + ', '.join(changed) if changed else 'the same'}")
        failures += bool(changed)
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
