module algebra
contains
  subroutine square(a, b)
    real(8) :: a(:, :), b(:, :)
    b = matmul(a, a)
  end subroutine
end module

subroutine drive(seconds)
  use algebra
  real(8), save :: a(300, 300) = 1, b(300, 300)
  real :: seconds, now
  do
    call square(a, b)
    call cpu_time(now)
    if (now > seconds .or. b(1, 1) < 0) exit
  end do
end subroutine

program matrices
  call drive(0.4)
  print *, "done"
end program
