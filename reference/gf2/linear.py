"""Linear algebra over a field. A matrix is a list of rows."""

from bitwarp.reference.gf2.field import element, inverse, mul

Matrix = list[list[int]]


def reduce_rows(matrix: Matrix, columns: int, modulus: int) -> tuple[Matrix, int]:
    """Gauss-Jordan elimination on the first `columns`. Returns the new matrix and their rank."""
    rows, found = [[element(x, modulus) for x in row] for row in matrix], 0
    for column in range(columns):
        chosen = next((i for i in range(found, len(rows)) if rows[i][column]), None)
        if chosen is None:
            continue
        unscaled = rows.pop(chosen)
        scale = inverse(unscaled[column], modulus)
        pivot = [mul(x, scale, modulus) for x in unscaled]
        rows = [[x ^ mul(y, row[column], modulus) for x, y in zip(row, pivot, strict=True)] for row in rows]
        rows.insert(found, pivot)
        found += 1
    return rows, found


def rank(matrix: Matrix, modulus: int) -> int:
    return reduce_rows(matrix, len(matrix[0]), modulus)[1] if matrix else 0


def solve(a: Matrix, b: Matrix, modulus: int) -> Matrix | None:
    """The x for which a x = b, or None if a is singular."""
    rows, found = reduce_rows([left + right for left, right in zip(a, b, strict=True)], len(a), modulus)
    return [row[len(a) :] for row in rows] if found == len(a) else None
