! Integrates for pi, with OpenMP, and with -DWITH_MPI on all ranks. The result also goes to a file.
program circle
#ifdef WITH_MPI
  use mpi_f08
#endif
  implicit none
  integer, parameter :: strips = 100000
  integer :: i, file, rank = 0, ranks = 1
  double precision :: area = 0

#ifdef WITH_MPI
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
#endif
  !$omp parallel do reduction(+:area) num_threads(2)
  do i = 1 + rank, strips, ranks
    area = area + 4 / (1 + ((i - 0.5d0) / strips)**2) / strips
  end do
#ifdef WITH_MPI
  call MPI_Allreduce(MPI_IN_PLACE, area, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
  call MPI_Finalize()
#endif
  if (rank == 0) then
    print '(a, f10.8)', 'pi ', area
    open (newunit=file, file='pi.txt')
    write (file, '(f10.8)') area
    close (file)
  end if
end program
