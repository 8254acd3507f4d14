"""Write the op and pass references, and the keywords of the Python module.

They come from the .td files, the examples in test/Docs and the table of options.
A pass's example is printed with what opt-tool makes of it, so build Weft first.
"""

import argparse
import difflib
import json
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from reference.python_flags import describe_flags

Record: TypeAlias = dict[str, Any]

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ROOT / "include/weft"
EXAMPLES = ROOT / "test/Docs"
COMMAND = "utils/python.sh utils/make_reference.py"
NOTICE = f"<!-- Do not edit: `{COMMAND}` writes this from the .td files. -->"
RUN_LINE = "// RUN: opt-tool "

# The title, the source, and whether each op needs an example.
OP_GROUPS = [
    ("Composite ops", "CompositeOps.td", True),
    ("Experts and recurrent layers", "LayerOps.td", True),
    ("Cache ops", "CacheOps.td", True),
    ("Placement ops", "PlacementOps.td", True),
    ("Quantisation ops", "QuantizationOps.td", True),
    ("Training ops", "TrainingOps.td", True),
    ("Primitives", "PrimitiveOps.td", False),
]
# MLIR's own descriptions of these list every element type.
TYPE_NAMES = {
    "Weft_Tensor": "tensor",
    "Weft_ValueTensor": "numbers or booleans",
    "Weft_FloatTensor": "floats",
    "Weft_NumberTensor": "numbers",
    "Weft_BitsTensor": "bits",
    "Weft_BoolTensor": "booleans",
    "Weft_IndexTensor": "indices",
    "Weft_OpaqueValue": "tensor or none",
    "Builtin_DenseIntOrFPElementsAttr": "dense elements",
    "Builtin_DenseResourceElementsAttr": "dense resource",
    "DenseI64ArrayAttr": "integers",
    "F32Attr": "f32",
    "SI64Attr": "si64",
    "StrAttr": "string",
    "UnitAttr": "flag",
}
ELEMENT_NAMES = {
    "8-bit signless integer": "i8",
    "8-bit unsigned integer": "ui8",
    "f8E4M3FN type": "f8E4M3FN",
    "32-bit float": "f32",
}
OPTION_TYPES = {
    "bool": "flag",
    "double": "number",
    "int64_t": "integer",
    "std::string": "text",
    "uint64_t": "integer",
}
TYPE_LEGEND = """\
Tensors hold `floats` (f16, bf16, f32, f64), `numbers` (floats, or signed or unsigned
integers of 8 to 64 bits), `bits` (integers or `i1`), `booleans` or `indices` (i64).
A `tensor` holds any of these, or a type for storage. `?` marks what is optional, and
`…` a list. In a syntax, braces mark what is optional."""


def run(command: Sequence[str | Path], folder: Path = ROOT) -> str:
    words = list(map(str, command))
    try:
        done = subprocess.run(words, cwd=folder, capture_output=True, encoding="utf-8")
    except OSError as error:
        sys.exit(f"error: cannot start {words[0]}: {error.strerror}")
    if done.returncode != 0:
        sys.exit(f"{done.stderr}error: this failed: {shlex.join(words)}")
    return done.stdout


class Records:
    """What a .td file defines."""

    def __init__(self, llvm: Path, source: Path) -> None:
        includes = ["-I", str(SOURCES.parent), "-I", str(llvm / "include")]
        dump = run([llvm / "bin/llvm-tblgen", "--dump-json", *includes, source])
        self._all: dict[str, Record] = json.loads(dump)

    def resolve(self, reference: Record) -> Record:
        return self._all[reference["def"]]

    def find(self, kind: str, file: str) -> list[Record]:
        """The records of a class, in their file's order."""
        records = (self._all[name] for name in self._all["!instanceof"][kind])
        return sorted((r for r in records if locate(r)[0] == file), key=locate)


def locate(record: Record) -> tuple[str, int]:
    file, line = record["!locs"][0].rsplit(":", 1)
    return file, int(line)


@dataclass(frozen=True)
class Example:
    """A lit test whose first line runs opt-tool."""

    path: Path
    command: str
    source: str

    @staticmethod
    def read(path: Path) -> "Example":
        if not path.exists():
            sys.exit(f"error: write the example {path.relative_to(ROOT)}")
        first, _, source = path.read_text(encoding="utf-8").partition("\n")
        if not first.startswith(RUN_LINE):
            sys.exit(f"error: {path.relative_to(ROOT)} must start with '{RUN_LINE}'")
        command = first.removeprefix(RUN_LINE).replace("%s", path.name)
        return Example(path, command, source.strip())

    def run(self, opt_tool: Path) -> str:
        output = run([opt_tool, *shlex.split(self.command)], self.path.parent)
        return re.sub(
            r"^module \{\n(.*?)^\}[^\n]*\n",
            lambda module: textwrap.dedent(module[1]),
            output,
            flags=re.MULTILINE | re.DOTALL,
        ).strip()


def fence(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def link(name: str) -> str:
    return f"[`{name}`](#{name.replace('.', '')})"


def join(paragraphs: Iterator[str]) -> str:
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def get_description(record: Record) -> str:
    return textwrap.dedent(record["description"] or "").strip()


def describe_type(records: Records, reference: Record) -> str:
    record = records.resolve(reference)
    kinds = record["!superclasses"]
    if record["!name"] in TYPE_NAMES:
        return TYPE_NAMES[record["!name"]]
    if "OpVariable" in kinds:
        return describe_type(records, record["constraint"])
    if "Variadic" in kinds:
        return describe_type(records, record["baseType"]) + "…"
    if "Optional" in kinds:
        return describe_type(records, record["baseType"]) + "?"
    if "OptionalAttr" in kinds:
        return describe_type(records, record["baseAttr"]) + "?"
    if "DefaultValuedAttr" in kinds:
        base = describe_type(records, record["baseAttr"])
        return f"{base} = {record['defaultValue']}"
    if "Weft_Enum" in kinds:
        return "/".join(records.resolve(case)["str"] for case in record["enumerants"])
    if "TypeAttrOf" in kinds:
        return "type"
    summary: str = record["summary"]
    for long_name, name in ELEMENT_NAMES.items():
        summary = re.sub(long_name, name, summary)
    summary = re.sub(r"64-bit signless integer( attribute| values)?", "i64", summary)
    return re.sub(r"i64 whose value is (.*)", r"\1 integer", summary)


def describe_values(records: Records, values: Record) -> str:
    return ", ".join(
        f"`{name}` ({describe_type(records, kind)})" for kind, name in values["args"]
    )


def describe_op(records: Records, op: Record, needs_example: bool) -> Iterator[str]:
    yield f"### weft.{op['opName']}"
    yield f"{op['summary']}."
    yield get_description(op)
    sides = [("Takes", op["arguments"]), ("Gives", op["results"])]
    lines = [f"- {w} {describe_values(records, v)}" for w, v in sides if v["args"]]
    path = EXAMPLES / "ops" / f"{op['opName']}.mlir"
    is_terminator = any(trait["def"] == "Terminator" for trait in op["traits"])
    if path.exists() or (needs_example and not is_terminator):
        yield "\n".join(lines)
        yield fence("mlir", Example.read(path).source)
    else:
        yield "\n".join([*lines, f"- Syntax: {get_syntax(op)}"])


def get_syntax(op: Record) -> str:
    """Spells the assembly format without quotes, and optional groups in braces."""
    text = re.sub(r"(?<![\w`])\((.*?)\)\?", r"{\1}", op["assemblyFormat"])
    text = " ".join(re.sub(r"attr-dict|[`^]", "", text).split())
    return "`" + re.sub(r" (?=[],)(])|(?<=[(\[]) ", "", text) + "`"


def describe_ops(llvm: Path) -> Iterator[str]:
    records = Records(llvm, SOURCES / "Dialect/Ops.td")
    yield f"{NOTICE}\n\n# Ops"
    yield get_description(records.find("Dialect", "Base.td")[0])
    yield TYPE_LEGEND
    groups = [(title, records.find("Op", f), needs) for title, f, needs in OP_GROUPS]
    index = [
        [title, ", ".join(link(f"weft.{op['opName']}") for op in ops)]
        for title, ops, _ in groups
    ]
    index.append(["Elementwise ops", "[One table](#elementwise-ops)"])
    yield table(["Kind", "Ops"], index)
    for title, ops, needs_example in groups:
        yield f"## {title}"
        for op in ops:
            yield from describe_op(records, op, needs_example)

    yield "## Elementwise ops"
    yield "None of these broadcasts: all operands have the shape of the result."
    rows = [
        [
            f"`weft.{op['opName']}`",
            describe_type(records, op["arguments"]["args"][-1][0]),
            get_syntax(op),
            " ".join([f"{op['summary']}.", *get_description(op).split()]),
        ]
        for op in records.find("Op", "ElementwiseOps.td")
    ]
    yield table(["Op", "On", "Syntax", "Meaning"], rows)


def describe_exec(llvm: Path) -> Iterator[str]:
    records = Records(llvm, SOURCES / "Exec/Ops.td")
    yield f"{NOTICE}\n\n# The exec dialect"
    yield get_description(records.find("Dialect", "Ops.td")[0])
    rows = [
        [
            f"`exec.{op['opName']}`",
            " ".join([f"{op['summary']}.", *get_description(op).split()]),
        ]
        for op in records.find("Op", "Ops.td")
    ]
    yield table(["Op", "Meaning"], rows)


def find_cases(flags: str) -> list[tuple[str, str]]:
    """An enum's values and their spellings, which a function in Passes.h may list."""
    if call := re.fullmatch(r"(\w+)\(\)", flags):
        header = (SOURCES / "Transforms/Passes.h").read_text(encoding="utf-8")
        flags = header.partition(f" {call[1]}() {{")[2].partition("\n}")[0]
    return re.findall(r'clEnumValN\(\s*([\w:]+),\s*"(\w+)"', flags)


def describe_option(option: Record) -> list[str]:
    cases = find_cases(option["additionalOptFlags"])
    default = option["defaultValue"]
    if cases:
        values = ", ".join(f"`{spelling}`" for _, spelling in cases)
        default = dict(cases)[default]
    elif option["type"] in OPTION_TYPES:
        values = OPTION_TYPES[option["type"]]
    else:
        sys.exit(f"error: cannot describe an option of type {option['type']}")
    if "ListOption" in option["!superclasses"]:
        values += ", …"
    shown = "`" + default.strip('"') + "`" if default else ""
    return [f"`{option['argument']}`", values, shown, option["description"]]


def describe_passes(llvm: Path, opt_tool: Path) -> Iterator[str]:
    records = Records(llvm, SOURCES / "Transforms/Passes.td")
    passes = records.find("Pass", "Passes.td")
    yield f"{NOTICE}\n\n# Passes"
    yield (
        "[The command line](../command-line.md#passes) gives their order. Each example "
        "is a file in\n[test/Docs/passes](../../test/Docs/passes), followed by its "
        "output without the enclosing `module`."
    )
    index = [
        [
            link(each["argument"]),
            "Module" if each["baseClass"].endswith("ModuleOp>") else "Function",
            each["summary"],
        ]
        for each in passes
    ]
    yield table(["Pass", "Runs on", "Purpose"], index)
    for each in passes:
        yield f"## {each['argument']}"
        yield get_description(each) or f"{each['summary']}."
        if options := [describe_option(records.resolve(o)) for o in each["options"]]:
            yield table(["Option", "Value", "Default", "Meaning"], options)
        name = each["argument"].removeprefix("weft-")
        example = Example.read(EXAMPLES / "passes" / f"{name}.mlir")
        yield fence("mlir", example.source)
        yield fence("mlir", f"// opt-tool {example.command}\n{example.run(opt_tool)}")


def show_difference(path: Path, text: str) -> bool:
    old = path.read_text(encoding="utf-8") if path.exists() else ""
    lines = old.splitlines(keepends=True), text.splitlines(keepends=True)
    sys.stderr.writelines(difflib.unified_diff(*lines, str(path), "generated"))
    return old != text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="write nothing; fail if a page is stale"
    )
    parser.add_argument(
        "--folder", type=Path, default=ROOT / "docs/reference", help="of the pages"
    )
    parser.add_argument(
        "--opt-tool", default=str(ROOT / "build/bin/opt-tool"), help="a path or a name"
    )
    parser.add_argument(
        "--llvm", type=Path, default=Path("/usr/lib/llvm-22"), help="LLVM's prefix"
    )
    args = parser.parse_args()

    opt_tool = Path(shutil.which(args.opt_tool) or args.opt_tool).absolute()
    llvm = args.llvm.absolute()
    pages = {
        args.folder / "ops.md": join(describe_ops(llvm)),
        args.folder / "passes.md": join(describe_passes(llvm, opt_tool)),
        args.folder / "exec.md": join(describe_exec(llvm)),
        ROOT / "python/weft/_flags.py": "".join(
            describe_flags(run([opt_tool, "--list-options"]), COMMAND)
        ),
    }
    if not args.check:
        args.folder.mkdir(parents=True, exist_ok=True)
        for path, text in pages.items():
            path.write_text(text, encoding="utf-8")
    elif stale := [p.name for p, text in pages.items() if show_difference(p, text)]:
        sys.exit(f"error: out of date: {', '.join(stale)}; run {COMMAND}")


if __name__ == "__main__":
    main()
