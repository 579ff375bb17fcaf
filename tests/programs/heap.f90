program heap
  real(8), allocatable :: field(:, :)
  integer, pointer :: lost(:)
  integer :: step

  do step = 1, 3
    allocate (field(100, step)) ! allocates
    call random_number(field)
    print *, size(field)
    deallocate (field) ! deallocates
  end do
  allocate (lost(250)) ! loses
  lost = step
  print *, lost(1:2)
end program
