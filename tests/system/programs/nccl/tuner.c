/* Asks the plugin's tuner once, as NCCL does, and prints the answer.
 *
 * Usage: nccl-tuner 2 HOSTS COLLECTIVE BYTES HAS_COLLNET HAS_NVLS
 *            prints the algorithm and the protocol, each -1 if it is left to NCCL
 *        nccl-tuner 3 HOSTS COLLECTIVE BYTES COST...
 *            takes three protocols' costs for each algorithm, and prints them as they end up
 */
#include "loader.h"

#include <stdio.h>
#include <stdlib.h>

#define GPUS_PER_HOST 4
#define PROTOCOLS 3

struct question {
    size_t hosts;
    int collective;
    size_t size;
};

static int number_of(const char *text)
{
    return (int)strtol(text, NULL, 10);
}

static void ask_v2(struct question question, int has_collnet, int has_nvls)
{
    const struct nccl_tuner_v2 *tuner = load_symbol("ncclTunerPlugin_v2");
    void *context = NULL;
    int algorithm = -1;
    int protocol = -1;
    int channels = 0;

    CALL(tuner->init(question.hosts * GPUS_PER_HOST, question.hosts, log_line, &context));
    CALL(tuner->get_coll_info(context, question.collective, question.size, has_collnet, has_nvls, 1,
                              &algorithm, &protocol, &channels));
    CALL(tuner->destroy(context));
    EXPECT(channels == 0);
    printf("%d %d\n", algorithm, protocol);
}

/* NCCL declares the table as float **, but passes one flat array. */
static void ask_v3(struct question question, int count, char **words)
{
    const struct nccl_tuner_v3 *tuner = load_symbol("ncclTunerPlugin_v3");
    float *costs = calloc((size_t)count, sizeof *costs);
    void *context = NULL;
    int channels = 0;

    EXPECT(costs);
    for (int i = 0; i < count; i++)
        costs[i] = strtof(words[i], NULL);
    CALL(tuner->init(question.hosts * GPUS_PER_HOST, question.hosts, log_line, &context));
    CALL(tuner->get_coll_info(context, question.collective, question.size, 1, costs,
                              count / PROTOCOLS, PROTOCOLS, &channels));
    CALL(tuner->destroy(context));
    EXPECT(channels == 0);
    for (int i = 0; i < count; i++)
        printf("%g\n", (double)costs[i]);
    free(costs);
}

int main(int count, char **words)
{
    EXPECT(count >= 7);
    struct question question = {(size_t)number_of(words[2]), number_of(words[3]),
                                (size_t)number_of(words[4])};
    if (number_of(words[1]) == 2)
        ask_v2(question, number_of(words[5]), number_of(words[6]));
    else
        ask_v3(question, count - 5, words + 5);
    return 0;
}
