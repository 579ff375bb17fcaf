! A triangular loop, whose later rows cost more than its first.
program triangle
  implicit none
  integer, parameter :: rows = 1000
  integer(8) :: cells(rows) = 1
  integer :: step

  do step = 1, 10
    call eliminate(cells, rows)
  end do
  print *, cells(1)
end program

subroutine eliminate(cells, rows)
  implicit none
  integer :: rows, row, column
  integer(8) :: cells(rows), state

  !$omp parallel do schedule(runtime) private(state) ! the cause
  do row = 1, rows
    state = cells(row)
    do column = 1, row * row / 6
      state = ieor(state, ishft(state, 13))
      state = ieor(state, ishft(state, -7))
    end do
    cells(row) = state
  end do
end subroutine
