"""Loops are named by their `for`, `do` or `while`."""

import os
import shutil
import subprocess

import pytest
from support import PROGRAMS, loop_names

from tausample.symbolize.names import loop_statements

SOURCE = "loop_forms/forms.c"


@pytest.mark.parametrize("level", loop_names.LEVELS)
def test_gccs_loops_have_the_lines_of_their_keywords(build, level):
    loop_names.check(build(SOURCE, level, *loop_names.FLAGS), SOURCE)


@pytest.mark.parametrize("fate", ["deleted", "edited"])
def test_without_its_source_a_loop_is_named_by_a_line_near_its_keyword(folder, fate):
    source = shutil.copy(PROGRAMS / SOURCE, folder / "forms.c")
    subprocess.run(["gcc", "-O2", "-g", *loop_names.FLAGS, source, "-o", "forms.so"], check=True)
    if fate == "deleted":
        source.unlink()
    else:
        source.write_text("for (;;) {" + "\n" * 500 + "}")
        os.utime(source, (0, os.stat("forms.so").st_mtime + 10))
    named = {line for nest in loop_names.nests_of_lines("forms.so") for line in nest}
    marked = loop_names.marked_lines(SOURCE)
    assert named <= marked | {line + 1 for line in marked}
    assert len(named & marked) > len(marked) / 2


C_TEXT = r"""
void f(void)
{
    /* for (;;) { */
    puts("while (1) {");
#define EACH for (;;) {
    for (int i = 0;
         i < g((struct a){1}); i++)
        if (i)
            h();
        else
            while (k()) { l('}'); }
    m();
#pragma omp parallel for \
    private(j)
    for (j = 0; j < 9; j++)
        do {
            n();
        } while (o());
    forth();
}
"""
FORTRAN_TEXT = """
c     do 5 i = 1, 2
      do 10 i = 1, n
      DO 10, j = 1, n
         done = 1
   10 a(i, j) = 0
      do = 3
!$omp parallel do
      rows: do i = 1, n  ! end do
         do j = 1, n; a(j) = 0; enddo
         x = 1
      end do rows
      double precision y
"""


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "a.c",
            C_TEXT,
            {7: [7], 8: [7], 9: [7], 10: [7], 11: [7], 12: [12, 7]}
            | {14: [16], 15: [16], 16: [16], 17: [17, 16], 18: [17, 16], 19: [17, 16]},
        ),
        (
            "a.F",
            FORTRAN_TEXT,
            {
                3: [3],
                4: [4, 3],
                5: [4, 3],
                6: [4, 3],
                8: [9],
                9: [9],
                10: [10, 9],
                11: [9],
                12: [9],
            },
        ),
    ],
    ids=["C", "Fortran"],
)
def test_the_statements_around_each_line(name, text, expected):
    around = loop_statements.in_text(name, text)
    found = {line: [each.line for each in around(line)] for line in range(40) if around(line)}
    assert found == expected


@pytest.mark.parametrize(
    "text", ["for", "do", "while (", "for (;;) {", "for (;;) " * 3000, "/* for"]
)
def test_unfinished_text_is_no_error(text):
    assert all(each.line == 1 for each in loop_statements.in_text("a.c", text)(1))
