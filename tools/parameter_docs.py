"""Writes the table of docs/parameters.md from `Config`. A test fails if the two differ.

Usage: .venv/bin/python tools/parameter_docs.py
"""

import json
from pathlib import Path
from typing import Any

from transfusion_py.config import Config
from transfusion_py.config.parameters import is_tunable

PAGE = Path(__file__).resolve().parent.parent / "docs" / "parameters.md"
MARK = "<!-- tools/parameter_docs.py writes the rest of this page. -->\n"
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def _describe_values(schema: dict[str, Any]) -> str:
    """Say which values a parameter's JSON schema allows."""
    if "anyOf" in schema:
        return ", or ".join(map(_describe_values, schema["anyOf"]))
    if "const" in schema:
        return f"`{schema['const']}`"
    if "enum" in schema:
        return ", ".join(f"`{choice}`" for choice in schema["enum"])
    if schema["type"] == "array":
        return f"list of {schema.get('maxItems', '')} {_describe_values(schema['items'])}".replace(
            "  ", " "
        )
    bounds = [f"{sign} {schema[key]:.10g}" for key, sign in _BOUNDS.items() if key in schema]
    return " ".join([schema["type"], ", ".join(bounds)]).strip()


def render_page() -> str:
    """Return the page with its table made anew."""
    rows = ["| Name | Default | Allowed | Meaning |", "|---|---|---|---|"]
    for name, schema in Config.model_json_schema()["properties"].items():
        default = "see above" if name.endswith("_matrix") else f"`{json.dumps(schema['default'])}`"
        meaning = schema["description"] + (" **Tunable.**" if is_tunable(name) else "")
        rows.append(f"| `{name}` | {default} | {_describe_values(schema)} | {meaning} |")
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n" + "\n".join(rows) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), "utf-8")
