! The same messages through each of MPI's three Fortran bindings, on two ranks.
program ring
#if defined(F08)
  use mpi_f08
#define HANDLE(kind) type(kind)
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#if !defined(F08)
#define HANDLE(kind) integer
#endif
#if !defined(F08) && !defined(MODULE)
  include 'mpif.h'
#endif
#if defined(F08)
  type(MPI_Status) :: status, statuses(2)
#else
  integer :: status(MPI_STATUS_SIZE), statuses(MPI_STATUS_SIZE, 2)
#endif
  HANDLE(MPI_Comm) :: backwards
  HANDLE(MPI_Datatype) :: triple
  HANDLE(MPI_Request) :: requests(2)
  integer :: rank, error, step, length, counts(2) = [1, 2], own(2), places(2) = [0, 4]
  integer(MPI_ADDRESS_KIND) :: largest_tag
  double precision :: out(100) = 1, in(100), began
  character(MPI_MAX_PROCESSOR_NAME) :: text
  logical :: is_there

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  if (command_argument_count() > 0) then
    call get_command_argument(1, text)
    print '(a)', 'ready'
    flush(6)
    is_there = .false.
    do while (.not. is_there)
      call nap()
      inquire(file=text, exist=is_there)
    end do
  end if
  began = MPI_Wtime()
  call MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, backwards, error)
  call MPI_Type_contiguous(3, MPI_DOUBLE_PRECISION, triple, error)
  call MPI_Type_commit(triple, error)
  do step = 1, 5
    if (rank == 0) call MPI_Send(out, step, triple, 0, 1, backwards, error) ! the send
    if (rank == 1) call MPI_Recv(in, 30, triple, MPI_ANY_SOURCE, 1, backwards, status, error)
  end do
  call MPI_Irecv(in, 100, MPI_DOUBLE_PRECISION, 1 - rank, 2, MPI_COMM_WORLD, requests(1), error)
  call MPI_Isend(out, 7, MPI_DOUBLE_PRECISION, 1 - rank, 2, MPI_COMM_WORLD, requests(2), error)
  call MPI_Waitall(2, requests, statuses, error)
  own = rank + 1
  ! A binding may ask for the communicator's size here, and never reach C for an attribute.
  call MPI_Alltoallv(out, counts, places, MPI_DOUBLE_PRECISION, in, own, places, &
                     MPI_DOUBLE_PRECISION, MPI_COMM_WORLD, error)
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, largest_tag, is_there, error)
  call MPI_Get_processor_name(text, length, error)
  call MPI_Allreduce(out, in, 2, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  if (in(2) /= 2 .or. largest_tag < 32767 .or. length /= len_trim(text)) error stop
  if (MPI_Wtime() < began) error stop
  call MPI_Finalize(error)
contains
  subroutine nap()
    interface
      subroutine usleep(microseconds) bind(c)
        integer, value :: microseconds
      end subroutine
    end interface
    call usleep(2000)
  end subroutine
end program
