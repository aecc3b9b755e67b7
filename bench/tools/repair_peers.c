/* Two ways to repair a shard over TCP, as every rank of a lab: repair_peers fetch|chain DIR K LOST
 *
 * fetch: rank r sends its shard as it is, and rank 0 decodes.
 * chain: each helper adds its scaled shard to what the one before it sent, slice by slice.
 *
 * Rank r has the r-th of the shards that are not lost. Rank 0 takes the checksum of the result, and
 * writes it to the disk as it comes, as netfold does. The helpers check nothing. */
#include <err.h>
#include <fcntl.h>
#include <isa-l/erasure_code.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <xxhash.h>

#define PORT "5001"
#define K_MAX 32
#define SLICE 65536
#define TABLE_SIZE 32
#define TRIES 10000

static struct {
    const char *folder;
    int k;
    int lost;
    int rank;
    uint8_t tables[K_MAX * TABLE_SIZE];
    uint8_t slices[K_MAX + 1][SLICE];
} run;

static int number(const char *text)
{
    return text ? (int)strtol(text, NULL, 10) : 0;
}

static int shard_of(int helper)
{
    return helper - 1 + (helper - 1 >= run.lost);
}

static int open_shard(int shard, int flags)
{
    char path[4096];

    snprintf(path, sizeof path, "%s/shard.%d", run.folder, shard);
    int fd = open(path, flags, 0666);
    if (fd < 0)
        err(1, "%s", path);
    return fd;
}

/* The lost shard is one of data, so its factors are a row of the inverse. */
static void find_factors(void)
{
    uint8_t generator[(K_MAX + 1) * K_MAX];
    uint8_t rows[K_MAX * K_MAX];
    uint8_t inverse[K_MAX * K_MAX];
    size_t k = (size_t)run.k;

    gf_gen_cauchy1_matrix(generator, run.k + 1, run.k);
    for (size_t i = 0; i < k; i++)
        memcpy(rows + i * k, generator + (size_t)shard_of((int)i + 1) * k, k);
    gf_invert_matrix(rows, inverse, run.k);
    ec_init_tables(run.k, 1, inverse + (size_t)run.lost * k, run.tables);
}

/* Listens at this rank's address, or connects to another's. */
static int reach(int rank)
{
    struct addrinfo *found = NULL;
    char host[16];

    snprintf(host, sizeof host, "h%d", rank + 1);
    if (getaddrinfo(host, PORT, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        errx(1, "there is no host %s", host);
    for (int try = 0; try < TRIES; try++, usleep(1000)) {
        int fd = socket(found->ai_family, SOCK_STREAM, 0);

        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        if (rank == run.rank ? !bind(fd, found->ai_addr, found->ai_addrlen) && !listen(fd, K_MAX)
                             : !connect(fd, found->ai_addr, found->ai_addrlen))
            return fd;
        close(fd);
    }
    err(1, "%s", host);
}

static size_t receive(int fd, void *bytes, size_t size)
{
    ssize_t got = recv(fd, bytes, size, MSG_WAITALL);

    if (got < 0)
        err(1, "recv");
    return (size_t)got;
}

static void put(int fd, const void *bytes, size_t size)
{
    if (write(fd, bytes, size) != (ssize_t)size)
        err(1, "write");
}

static void collect(bool chain)
{
    int listener = reach(0);
    int senders[K_MAX] = {0};
    int count = chain ? 1 : run.k;
    int file = open_shard(run.lost, O_WRONLY | O_CREAT | O_EXCL);
    uint8_t *slices[K_MAX + 1] = {0};
    XXH3_state_t *hash = XXH3_createState();

    for (int i = 0; i <= K_MAX; i++)
        slices[i] = run.slices[i];
    for (int i = 0; i < count; i++) {
        int fd = accept(listener, NULL, NULL);
        int helper = 1;

        if (!chain)
            receive(fd, &helper, sizeof helper);
        senders[helper - 1] = fd;
    }
    XXH3_128bits_reset(hash);
    for (size_t size = SLICE, turn = 1; size == SLICE; turn++) {
        for (int i = 0; i < count; i++)
            size = receive(senders[i], slices[i], SLICE);
        if (!chain)
            ec_encode_data((int)size, run.k, 1, run.tables, slices, &slices[count]);
        XXH3_128bits_update(hash, slices[chain ? 0 : count], size);
        put(file, slices[chain ? 0 : count], size);
        if (turn % 32 == 0)
            sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
    fsync(file);
    fprintf(stderr, "%016llx\n", (unsigned long long)XXH3_128bits_digest(hash).high64);
}

static void send_whole(int file)
{
    int next = reach(0);

    put(next, &run.rank, sizeof run.rank);
    while (sendfile(next, file, NULL, 1 << 30) > 0)
        continue;
}

static void pass_on(int file)
{
    int listener = run.rank < run.k ? reach(run.rank) : -1;
    int next = reach(run.rank - 1);
    int before = listener < 0 ? -1 : accept(listener, NULL, NULL);
    uint8_t *sum = run.slices[1];

    for (ssize_t size = 0; (size = read(file, run.slices[0], SLICE)) > 0;) {
        if (before < 0)
            memset(sum, 0, SLICE);
        else
            receive(before, sum, (size_t)size);
        ec_encode_data_update((int)size, run.k, 1, run.rank - 1, run.tables, run.slices[0], &sum);
        put(next, sum, (size_t)size);
    }
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(2, "usage: repair_peers fetch|chain DIR K LOST");
    run.folder = argv[2];
    run.k = number(argv[3]);
    run.lost = number(argv[4]);
    run.rank = number(getenv("NETFOLD_RANK"));
    if (run.k < 1 || run.k > K_MAX || run.lost < 0 || run.lost >= run.k)
        errx(2, "K is from 1 to %d, and LOST below it", K_MAX);
    find_factors();
    if (run.rank == 0)
        collect(strcmp(argv[1], "chain") == 0);
    else
        (strcmp(argv[1], "chain") == 0 ? pass_on
                                       : send_whole)(open_shard(shard_of(run.rank), O_RDONLY));
}
