"""Checks that every dependency can be used under a permissive licence."""

import json
import re
import subprocess
import sys

PERMISSIVE = {"0BSD", "Apache-2.0", "BSD-2-Clause", "BSD-3-Clause", "ISC", "MIT", "Unicode-3.0"}
PERMISSIVE |= {"Unlicense", "Zlib"}


def is_permissive(expression: str) -> bool:
    """Evaluates an SPDX expression. An exception only ever grants more."""
    expression = re.sub(r" WITH [\w.-]+", "", expression).replace("/", " OR ")
    while inner := re.search(r"\(([^()]*)\)", expression):
        expression = expression.replace(inner[0], "MIT" if is_permissive(inner[1]) else "none")
    choices = (choice.split(" AND ") for choice in expression.split(" OR "))
    return any(all(name.strip() in PERMISSIVE for name in choice) for choice in choices)


def main() -> None:
    """Lists the packages that fail, for every target and feature."""
    assert is_permissive("(GPL-3.0 OR MIT) AND Zlib")
    assert not is_permissive("MIT AND (GPL-3.0 OR MPL-2.0)")
    command = ["cargo", "metadata", "--locked", "--all-features", "--format-version=1"]
    packages = json.loads(subprocess.check_output(command))["packages"]
    refused = [package for package in packages if not is_permissive(package["license"] or "")]
    if refused:
        sys.exit("\n".join(f"{package['name']}: {package['license']}" for package in refused))
    print(f"all {len(packages)} packages have permissive licences")


if __name__ == "__main__":
    main()
