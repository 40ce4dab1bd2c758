"""The library's messages, as a user of the command line needs them."""

import re

# Advice about a parameter is advice about its option.
_ADVICE = {
    r"\ballow_missing=True": "--allow-missing",
    r"\brobust=False": "--no-robust",
    r"\bmemory_limit\b": "--memory",
    r"\banother work_dir\b": "another --work-dir",
    r"\bset work_dir\b": "set --work-dir",
    r"\bn_jobs\b": "--jobs",
    r"\brefine=True": "--refine",
    r"\bpass groups\b": "pass --groups",
    r"\b(set|raise|lower) (exclude|n)_([a-z]+)\b(?!=)": r"\1 --\2-\3",
}
_SETTING = re.compile(
    r"\b(n_components|n_neighbors|metric|scale|bandwidth|exclude_window|n_steps|order)=(['\"]?)([\w-]+)\2"
)


def one_line(message: str) -> str:
    """The message with options in place of parameters, and no line breaks or control characters."""
    for parameter, option in _ADVICE.items():
        message = re.sub(parameter, option, message)
    message = _SETTING.sub(lambda match: f"--{match[1].replace('_', '-')} {match[3]}", message)
    return " ".join("".join(character if character.isprintable() else " " for character in message).split())
