from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.size * (world.size - 1) // 2

vector = array("d", [world.rank] * 10000)
world.Allreduce(MPI.IN_PLACE, vector)
assert set(vector) == {total}

numbers = array("q", [world.rank, -world.rank])
world.Iallreduce(MPI.IN_PLACE, numbers, MPI.MAX).Wait()
assert list(numbers) == [world.size - 1, 0]

if hasattr(MPI.Request, "Get_status_all"):  # from mpi4py 4 on
    request = world.Iallreduce(MPI.IN_PLACE, numbers, MPI.MIN)
    while not MPI.Request.Get_status_all([request]):
        continue
    request.Wait()

assert world.bcast({"from": world.rank}, root=1) == {"from": 1}
assert world.allgather(str(world.rank)) == [str(rank) for rank in range(world.size)]
assert world.allreduce(world.rank) == total
if world.rank == 0:
    print("ok")
