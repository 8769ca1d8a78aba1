"""Writes from `Config` all that lists the parameters. A test fails if a file is out of date.

Those are the manual's table, the launch arguments, and config/transfusion_py.param.yaml.

Usage: .venv/bin/python tools/write_parameters.py
"""

import json
from pathlib import Path
from typing import Any

from transfusion_py.config import Config
from transfusion_py.config.parameters import is_tunable

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "parameters.md"
MARK = "<!-- tools/write_parameters.py writes the rest of this page. -->\n"
_SCHEMAS = Config.model_json_schema()["properties"]
_FIRST_OWN = "sampling_mode"  # the parameters before it are in Autoware's files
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
    for name, schema in _SCHEMAS.items():
        default = "see above" if name.endswith("_matrix") else f"`{json.dumps(schema['default'])}`"
        meaning = schema["description"] + (" **Tunable.**" if is_tunable(name) else "")
        rows.append(f"| `{name}` | {default} | {_describe_values(schema)} | {meaning} |")
    return PAGE.read_text("utf-8").partition(MARK)[0] + MARK + "\n" + "\n".join(rows) + "\n"


def render_defaults() -> str:
    """Return the file of our own parameters. ROS cannot load an empty list, so those are comments."""
    lines = [
        "# The parameters that Autoware's node does not have, at their defaults. See docs/parameters.md.",
        "/**:",
        "  ros__parameters:",
    ]
    names = list(_SCHEMAS)
    for name in names[names.index(_FIRST_OWN) :]:
        default = _SCHEMAS[name]["default"]
        lines.append(f"    {'# ' * (default == [])}{name}: {json.dumps(default)}")
    return "\n".join(lines) + "\n"


def render_files() -> dict[Path, str]:
    """Return the right content of each file."""
    descriptions = {name: schema["description"] for name, schema in _SCHEMAS.items()}
    return {
        PAGE: render_page(),
        ROOT / "config" / "transfusion_py.param.yaml": render_defaults(),
        ROOT / "launch" / "parameters.json": json.dumps(descriptions, indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text, "utf-8")
