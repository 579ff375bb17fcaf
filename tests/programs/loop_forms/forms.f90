! Loops of many forms, to be compiled and never run. Each line that opens one has the mark LOOP.
subroutine scale(n, to, from)
  integer :: n, i
  real(8) :: to(n), from(n), scaled

  do i = 1, n ! LOOP
    scaled = 3 * from(i)
    to(i) = scaled + 1
  end do
end subroutine

subroutine smooth(n, to, from)
  integer :: n, row, column
  real(8) :: to(n, n), from(n, n), across

  do column = 2, n - 1 ! LOOP
    do row = 2, n - 1 ! LOOP
      across = from(row - 1, column) + from(row + 1, column)
      to(row, column) = 0.25d0 * (across + from(row, column - 1) + from(row, column + 1))
    end do
  end do
end subroutine

subroutine halve(value)
  real(8) :: value

  do while (value > 1) ! LOOP
    call consume(value)
    value = 0.5d0 * value
  end do
end subroutine

subroutine search(n, values, found)
  integer :: n, found, i
  real(8) :: values(n)

  do i = 1, n, 2 ! LOOP
    if (values(i) < 0) cycle
    found = i
    if (values(i) > 1d9) exit
  end do
end subroutine

subroutine whole_arrays(to, from)
  real(8) :: to(:), from(:)

  to = 2 * from + 1 ! LOOP
end subroutine

subroutine smooth_in_parallel(n, to, from)
  integer :: n, row, column
  real(8) :: to(n, n), from(n, n), across

  !$omp parallel do private(row, across)
  do column = 2, n - 1 ! LOOP
    do row = 2, n - 1 ! LOOP
      across = from(row - 1, column) + from(row + 1, column)
      to(row, column) = 0.5d0 * across
    end do
  end do
end subroutine
