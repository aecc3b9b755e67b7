"""Does for the portable wheel what auditwheel leaves: search paths and licences."""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

STATIC_LIBRARIES = ["libssl.a", "libcrypto.a", "liblapack.a", "libblas.a", "libf2c.a"]
# The libraries under the LGPL: conda's name for each, and GnuPG's.
GNUPG_PROJECTS = {"libgcrypt-lib": "libgcrypt", "libgpg-error": "libgpg-error"}
LGPL_NOTICE = """
These are under the LGPL, and their code is unchanged. Each is a file of its own in netfold.libs,
which you may replace with your own build under the same name. Their sources are:

"""


def output(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def is_binary(path: Path) -> bool:
    return path.is_file() and path.read_bytes().startswith(b"\x7fELF")


def confine_search_path(binary: Path) -> None:
    """Drops the build's folders. What stays is an RPATH, which goes before LD_LIBRARY_PATH."""
    folders = output("patchelf", "--print-rpath", binary).strip().split(":")
    inside = [folder for folder in folders if folder.startswith("$ORIGIN")]
    output("patchelf", "--remove-rpath", binary)
    if inside:
        output("patchelf", "--force-rpath", "--set-rpath", ":".join(inside), binary)


def package_of(library: str, tools: Path) -> dict[str, Any]:
    """conda's record of the package that installed a library."""
    for path in tools.glob("conda-meta/*.json"):
        package: dict[str, Any] = json.loads(path.read_text())
        if f"lib/{library}" in package["files"]:
            return package
    sys.exit(f"{library} is from no package in {tools}")


def licence_of(package: dict[str, Any], tools: Path) -> bytes:
    info = Path(package["extracted_package_dir"], "info")
    texts = sorted([*info.glob("licenses/*"), *info.glob("LICENSE.txt")])  # The second is older.
    if package["name"] == "libgpg-error":  # Its package has only the licence of its tools.
        libgcrypt = package_of("libgcrypt.so.20", tools)
        texts = [Path(libgcrypt["extracted_package_dir"], "info/licenses/COPYING.LIB")]
    if not texts:
        sys.exit(f"{package['name']} comes without a licence")
    return b"\n".join(text.read_bytes() for text in texts)


def add_licences(libraries: list[str], tools: Path, folder: Path) -> None:
    lines, sources = set(), set()
    for library in libraries:
        package = package_of(library, tools)
        name, version = package["name"], package["version"]
        (folder / f"LICENSE.{name}").write_bytes(licence_of(package, tools))
        lines.add(f"{library}: {name} {version}, {package['license']}\n")
        if project := GNUPG_PROJECTS.get(name):
            sources.add(f"https://gnupg.org/ftp/gcrypt/{project}/{project}-{version}.tar.bz2\n")
    onnx = distribution("onnx")
    (licence,) = [file for file in onnx.files or [] if file.match("*.dist-info/LICENSE")]
    shutil.copy(licence.locate(), folder / "LICENSE.onnx")
    lines.add(f"onnx.proto: onnx {onnx.version}, Apache-2.0\n")
    heading = "The libraries are conda-forge's builds. Its recipes say where their sources are.\n\n"
    parts = [heading, *sorted(lines), LGPL_NOTICE, *sorted(sources)]
    (folder / "BUNDLED").write_text("".join(parts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tools", type=Path, help="the conda environment that built the wheel")
    parser.add_argument("wheel", type=Path, help="what auditwheel made")
    parser.add_argument("destination", type=Path, help="a folder")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        output("wheel", "unpack", "--dest", scratch, arguments.wheel)
        (root,) = Path(scratch).iterdir()
        for binary in filter(is_binary, root.rglob("*")):
            confine_search_path(binary)
        # auditwheel has added a hash to each name.
        copied = [re.sub(r"-[0-9a-f]{8}\.", ".", path.name) for path in root.glob("*.libs/*")]
        (licences,) = root.glob("*.dist-info/licenses")
        add_licences(copied + STATIC_LIBRARIES, arguments.tools, licences)
        arguments.destination.mkdir(parents=True)
        output("wheel", "pack", "--dest-dir", arguments.destination, root)


if __name__ == "__main__":
    main()
