module grid
contains
  subroutine relax(total)
    use omp_lib
    integer :: total, i
    integer(omp_lock_kind) :: lock
    call omp_init_lock(lock)
    !$omp parallel num_threads(3) ! the region
    !$omp do schedule(dynamic)
    do i = 1, 10
      call omp_set_lock(lock)
      total = total + i
      call omp_unset_lock(lock)
    end do
    !$omp end parallel
  end subroutine
end module

program regions
  use grid
  integer :: total = 0, turn
  do turn = 1, 7
    call relax(total)
  end do
  print '(i0)', total
end program
