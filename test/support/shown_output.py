"""Compares an output that the manual shows with the real one, and renews it.

A line of `...` in the manual stands for any number of lines. Words must be equal. Figures may differ
by as much as another processor or numpy changes them, by moving a few boxes across a threshold.
"""

import re
from difflib import SequenceMatcher

GAP = "..."
_NUMBER = re.compile(r"(?<![\w.])[-+]?\d+(?:\.\d+)?(?!\w)")
_EXACT_UNIT = re.compile(r" (paired )?(frames|clouds|skipped|gaps|bytes|Hz)\b")
_CLASS_COUNTS = re.compile(r"(?<=\()\d+ [A-Z]+(, \d+ [A-Z]+)+(?=\))")


def agrees(shown, real):
    """Tell whether the real output is the shown one."""
    return _match(_split_lines(shown), _split_lines(real))


def renew(shown, real):
    """Return the real output, with the lines left out that the shown one leaves out."""
    lines, parts = _split_lines(real), [[]]
    for line in _split_lines(shown):
        if line == GAP:
            parts.append([])
        else:
            parts[-1].append(line)
    if len(parts) == 1:
        return "\n".join([*lines, ""])
    head, *middle, tail = parts
    kept, start, end = [*lines[: len(head)], GAP], len(head), len(lines) - len(tail)
    for part in middle:
        places = range(start, max(start, end - len(part)) + 1)
        start = max(places, key=lambda i: _resemblance(part, lines[i : i + len(part)])) + len(part)
        kept += [*lines[start - len(part) : start], GAP]
    return "\n".join([*kept, *lines[end:], ""])


def _split_lines(text):
    return [line.rstrip() for line in text.strip("\n").splitlines()]


def _match(shown, real):
    if not shown:
        return not real
    if shown[0] == GAP:
        return any(_match(shown[1:], real[i:]) for i in range(len(real) + 1))
    return bool(real) and _lines_agree(shown[0], real[0]) and _match(shown[1:], real[1:])


def _lines_agree(shown, real):
    shown, real = _normalise(shown), _normalise(real)
    return _mask_figures(shown) == _mask_figures(real) and all(
        abs(float(a[0]) - float(b[0])) <= _tolerance(a)
        for a, b in zip(_NUMBER.finditer(shown), _NUMBER.finditer(real), strict=True)
    )


def _normalise(line):
    """Remove what follows from the figures: the columns' widths, and the order of the classes."""
    line = " ".join(re.sub("─+", "─", line).split())
    return _CLASS_COUNTS.sub(
        lambda counts: ", ".join(sorted(counts[0].split(", "), key=lambda c: c.split()[1])), line
    )


def _mask_figures(line):
    return _NUMBER.sub(lambda n: f"#.{len(n[0].partition('.')[2])}", line)


def _tolerance(number):
    if _EXACT_UNIT.match(number.string, number.end()):
        return 0
    last_digit = 10.0 ** -len(number[0].partition(".")[2])
    return max(last_digit, 0.01) + 0.01 * abs(float(number[0])) + 1e-9


def _resemblance(shown, real):
    a, b = (_mask_figures(_normalise(" ".join(lines))).split() for lines in (shown, real))
    return SequenceMatcher(None, a, b, autojunk=False).ratio()
