"""The library's binary interface as lines of text, one fact to a line.

`python tests/abi/record.py` adds new facts to the record of the present SONAME. It refuses to drop any.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from pycparser import CParser, c_ast

ROOT = Path(__file__).resolve().parents[2]
HEADER = ROOT / "include" / "cudapool.h"
LIBRARY = Path(os.environ.get("CUDAPOOL_BINARIES", ROOT / "target" / "release")) / "libcudapool.so"

# The compiler states each fact, so typedefs are resolved and parameter names and layout of the source do not count.
PROBE = """
#include <cxxabi.h>
#include <iostream>
#include <typeinfo>
#define TYPE(x) abi::__cxa_demangle(typeid(decltype(x)).name(), nullptr, nullptr, nullptr)
#define FUNCTION(f) std::cout << "function " #f ": " << TYPE(f) << '\\n';
#define CONSTANT(c) std::cout << "constant " #c ": " << (c) << '\\n';
#define STRUCT(s) std::cout << "struct " #s ": size " << sizeof(s) << ", alignment " << alignof(s) << '\\n';
#define FIELD(s, f) std::cout << "field " #s "." #f ": " << TYPE(s::f) << " at " << offsetof(s, f) << '\\n';
"""


def _output(*command: str | Path, source: str | None = None) -> str:
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def _questions(header: str) -> Iterator[str]:
    preprocess = "cc", "-E", "-P", "-std=c99", "-D__attribute__(x)=", "-D__extension__=", "-xc", "-"
    for node in CParser().parse(_output(*preprocess, source=header)).ext:
        if not isinstance(node, c_ast.Decl | c_ast.Typedef) or not (node.name or "").startswith("pool_"):
            continue
        if isinstance(node, c_ast.Decl) and "static" not in node.storage:
            yield f"FUNCTION({node.name})"
        elif isinstance(body := node.type.type, c_ast.Struct) and body.decls:
            yield f"STRUCT({node.name})"
            # New fields come out of the reserved ones, which is why those are no fact.
            yield from (f"FIELD({node.name}, {field.name})" for field in body.decls if field.name != "reserved")
    for name in re.findall(r"^#define (POOL_\w+) [^{\n]+$", _output(*preprocess, "-dM", source=header), re.MULTILINE):
        yield f"CONSTANT({name})"


def header_facts(header: str) -> set[str]:
    program = header + PROBE + "int main() {\n" + "\n".join(_questions(header)) + "\n}"
    with tempfile.TemporaryDirectory() as folder:
        _output("c++", "-xc++", "-", "-o", f"{folder}/probe", source=program)
        return set(_output(f"{folder}/probe").splitlines())


def library_facts(library: Path) -> set[str]:
    names = _output("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()
    return {f"symbol {name}" for name in names}


def present_facts() -> set[str]:
    return header_facts(HEADER.read_text()) | library_facts(LIBRARY)


def record_path() -> Path:
    [soname] = re.findall(r"soname: \[(.+)\]", _output("readelf", "--dynamic", LIBRARY))
    return Path(__file__).with_name(f"{soname}.txt")


def recorded_facts() -> set[str]:
    return set(record_path().read_text().splitlines())


def main() -> None:
    facts, path = present_facts(), record_path()
    if path.exists() and (broken := recorded_facts() - facts):
        sys.exit("These no longer hold, so the library needs a new SONAME:\n" + "\n".join(sorted(broken)))
    path.write_text("".join(f"{fact}\n" for fact in sorted(facts)))


if __name__ == "__main__":
    main()
