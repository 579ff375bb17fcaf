! Writes and reads files of Fortran's own; with an argument, it then faults.
program records
  implicit none
  real(8) :: field(50000) = 1
  real(8), pointer, volatile :: nothing => null()
  integer :: step

  open(10, file='field.bin', form='unformatted', access='stream')
  open(11, file='log.txt')
  do step = 1, 3
    write(10) field
    write(11, *) step
  end do
  close(10)
  open(10, file='field.bin', form='unformatted', access='stream')
  do step = 1, 3
    read(10) field
  end do
  if (command_argument_count() > 0) nothing = field(1) ! faults
end program
