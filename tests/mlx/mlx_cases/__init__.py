"""The cases of each name.

A table's key is a scope and some of its names. Each case is the arguments of a call, or a program
that ends in an expression, with `$` for the name (after a dot, for its last part). A program
that does not spell the name ends in `# $`. A case may use `mx`, `nn`, `optim`, `utils`, an empty
`folder`, and the names in inputs.py and helpers.py.
"""

from . import algebra, arrays, edges, learning, ops, system

CASES = {}
for table in algebra.TABLE, arrays.TABLE, edges.TABLE, learning.TABLE, ops.TABLE, system.TABLE:
    for key, cases in table.items():
        scope, names = key.split(":")
        for name in names.split():
            CASES.setdefault(f"{scope}.{name}", []).extend(cases)
