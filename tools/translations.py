"""Extracts the plugin's strings, and compiles its translations and a pseudo-translation.

pylupdate is not used: it takes a string's context from the enclosing class, and skips calls of
`tr` outside classes. The plugin looks up every string in one context.
"""

from __future__ import annotations

import ast
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree import ElementTree

from tools.package import ROOT

CONTEXT = "HIMEC"
PSEUDO_LOCALE = "qps"
TRANSLATIONS_DIRECTORY = ROOT / "resources" / "i18n"


def iter_tr_arguments() -> Iterator[ast.expr]:
    """Yield the argument of each call of `tr` in the plugin."""
    for path in sorted((ROOT / "himec_qgis").rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "tr":
                yield node.args[0]


def extract_strings() -> list[str]:
    """Return the literal arguments of `tr` and the texts of the schema's options, sorted."""
    strings = {str(node.value) for node in iter_tr_arguments() if isinstance(node, ast.Constant)}
    schema = json.loads((ROOT / "resources" / "schema" / "schema.json").read_bytes())
    for option in schema["options"]:
        strings.update([option["label"], option["help"], *option["choice_labels"]])
    return sorted(filter(None, strings))


def write_catalog(path: Path, translations: Mapping[str, str], locale: str) -> None:
    """Write a Qt Linguist file of `translations` by source text. Empty ones are unfinished."""
    catalog = ElementTree.Element("TS", version="2.1", language=locale)
    context = ElementTree.SubElement(catalog, "context")
    ElementTree.SubElement(context, "name").text = CONTEXT
    for source, translation in translations.items():
        message = ElementTree.SubElement(context, "message")
        ElementTree.SubElement(message, "source").text = source
        attributes = {} if translation else {"type": "unfinished"}
        ElementTree.SubElement(message, "translation", attributes).text = translation
    ElementTree.indent(catalog)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree.ElementTree(catalog).write(path, encoding="utf-8", xml_declaration=True)


def run_linguist_tool(name: str, *arguments: str | Path) -> None:
    """Run Qt's `lrelease` or `lconvert`, from the QGIS in `.tools` or else from the PATH."""
    search_path = os.pathsep.join([str(ROOT / ".tools" / "qgis" / "bin"), *os.get_exec_path()])
    if not (program := shutil.which(name, path=search_path)):
        sys.exit(f"{name} is not on the PATH. Install Qt's Linguist tools.")
    subprocess.run([program, *map(str, arguments)], check=True)


def build_pseudo_translation(directory: Path) -> None:
    """Write `himec_qps.qm` to `directory`. It encloses every string in «guillemets»."""
    path = directory / f"himec_{PSEUDO_LOCALE}.ts"
    write_catalog(path, {text: f"«{text}»" for text in extract_strings()}, "en")
    run_linguist_tool("lrelease", "-silent", path)


def main() -> None:
    """Write the template and the pseudo-translation to `build/i18n`, and update each language."""
    template = ROOT / "build" / "i18n" / "himec.ts"
    write_catalog(template, dict.fromkeys(extract_strings(), ""), "")
    build_pseudo_translation(template.parent)
    for path in sorted(TRANSLATIONS_DIRECTORY.glob("himec_*.ts")):
        # Of two messages with the same source, lconvert keeps the later file's.
        locale = path.stem.removeprefix("himec_")
        run_linguist_tool("lconvert", template, path, "-target-language", locale, "-o", path)
        run_linguist_tool("lrelease", path)
    print(f"Wrote {template.name} and himec_{PSEUDO_LOCALE}.qm in {template.parent}")


if __name__ == "__main__":
    main()
