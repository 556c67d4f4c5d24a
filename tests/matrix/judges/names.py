"""Compares names that different demanglers spell differently."""

import re
from functools import cache

LEGACY_ESCAPES = {"LT": "<", "GT": ">", "RF": "&", "BP": "*", "LP": "(", "RP": ")", "C": ",",
                  "SP": "@"}
CLOSURE = re.compile(r"\{\{closure\}\}|\{closure[^{}]*\}|\{lambda at [\d:]+\}"
                     r"|\{lambda.*?#\d+\}|'lambda\d*'|\$_\d+")
# What rust_perf adds to tell namesakes apart, as in compare@sort.c.
PLACE = re.compile(r"@[\w.:+-]+|::h[0-9a-f]{16}")
SHIM = re.compile(r"(::)?(\{\{\w+[.-]shim\}\}|\{shim:[^{}]*\})")
OPERATOR = re.compile(r"\boperator\b ?(\(\)|\[\]|<=>|<(?:<(?!\w))?=?|>>?=?|->\*?"
                      r"|[-+*/%^&|~!=,]{1,2}|(new|delete)( ?\[\])?)")
# LLVM names one after its class, and gcc and gdb after the base that it comes from.
INHERITED_CONSTRUCTORS = {"__uniq_ptr_data": "__uniq_ptr_impl"}
# A function that returns a reference to an array stands inside that type.
ARRAY_RESULT = re.compile(r"^[\w ]+ \(&(.+)\) \[\d+\]$")
BRACKETS = re.compile(r"<[^<>()]*>|\([^<>()]*\)|\[[^][]*\]")


def without_legacy_escapes(name: str) -> str:
    """LLVM takes Rust's legacy symbols for C++."""
    path, found = re.subn(r"::h[0-9a-f]{16}\b.*", "", name)
    if not found:
        return name
    path = re.sub(r"(^|::)_\$", r"\1$", path).replace("..", "::")
    return re.sub(r"\$(\w+)\$", lambda m: LEGACY_ESCAPES.get(m[1]) or chr(int(m[1][1:], 16)), path)


@cache
def leaf(name: str) -> str:
    """A function's own name: no path, generic arguments, parameters or compiler's suffix."""
    name = ARRAY_RESULT.sub(r"\1", name)
    name = OPERATOR.sub(lambda m: "operator" + m[1].replace(" ", "").encode().hex(), name)
    name = CLOSURE.sub("closure", SHIM.sub("", PLACE.sub("", name))).replace("->", "")
    is_changed = 1
    while is_changed:
        name, is_changed = BRACKETS.subn("", name)
    name = re.sub(r"( const| volatile| &+|::| )+$", "", name)
    if conversion := re.search(r"\boperator ", name):
        return conversion[0]
    name = re.split(r"::|[ *&]", name)[-1].split(".")[0]
    return INHERITED_CONSTRUCTORS.get(name, name)


def words(name: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", CLOSURE.sub("", SHIM.sub("", name))))


def is_short_for(name: str, full_name: str) -> bool:
    """The same function, with nothing in its path that the full name lacks."""
    # Of a v0 symbol, LLVM leaves out the module in which an `impl` lies.
    path = re.sub(r"[\w:]*<impl | for | as ", " ", PLACE.sub("", name))
    # T stands for the type of a blanket `impl`, and LLVM has other words for nullptr's type.
    return (leaf(name) == leaf(full_name)
            and words(path) - {"T", "decltype", "nullptr", leaf(name)} <= words(full_name))
