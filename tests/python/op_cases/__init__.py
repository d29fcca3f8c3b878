"""The table of op cases, which test_ops.py runs on every device."""

from op_cases import creation, elementwise, indexing, products, reductions, shapes

CASES = [
    case
    for family in (creation, elementwise, shapes, indexing, reductions, products)
    for case in family.cases()
]
