! The collectives from Fortran, through the binding that BINDING names: 77, 90 or 2008.
program collectives
#if BINDING == 2008
  use mpi_f08
  implicit none
  type(MPI_Request) :: request
#elif BINDING == 90
  use mpi
  implicit none
  integer :: request
#else
  implicit none
  include 'mpif.h'
  integer :: request
#endif
  integer :: rank, ranks, i, error
  integer :: numbers(100)
  double precision :: values(1000)
  real, asynchronous :: later(3)

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)

  values = rank + 1
  call MPI_Allreduce(MPI_IN_PLACE, values, 1000, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD, error)
  if (any(values /= ranks * (ranks + 1) / 2)) error stop 'allreduce'

  later = rank
  call MPI_Iallreduce(MPI_IN_PLACE, later, 3, MPI_REAL, MPI_MAX, MPI_COMM_WORLD, request, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  if (any(later /= ranks - 1)) error stop 'iallreduce'

  numbers = -rank
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, numbers, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  if (any(numbers(1:ranks) /= [(-i, i = 0, ranks - 1)])) error stop 'allgather'

  call MPI_Reduce_scatter_block(MPI_IN_PLACE, numbers, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (numbers(1) /= -rank * ranks) error stop 'reduce_scatter_block'

  call MPI_Reduce(numbers(1), numbers(2), 1, MPI_INTEGER, MPI_MIN, 1, MPI_COMM_WORLD, error)
  call MPI_Bcast(numbers, 2, MPI_INTEGER, 1, MPI_COMM_WORLD, error)
  if (numbers(2) /= -(ranks - 1) * ranks) error stop 'reduce and bcast'

  call MPI_Barrier(MPI_COMM_WORLD, error)
  call MPI_Finalize(error)
  if (rank == 0) print '(a)', 'ok'
end program
