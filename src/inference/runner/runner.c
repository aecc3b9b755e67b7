#include "inference/runner/runner.h"

#include <stdlib.h>

void nf_inference_free(struct nf_inference *inference)
{
    for (uint32_t i = 0; i < inference->tensor_count; i++)
        nf_tensor_free(&inference->tensors[i]);
    free(inference->tensors);
    inference->tensors = NULL;
    inference->tensor_count = 0;
    nf_query_message_free(&inference->answer);
}

void nf_runner_close(struct nf_runner *runner)
{
    if (runner)
        runner->operations->close(runner);
}

bool nf_runner_submit(struct nf_runner *runner, struct nf_inference *inference)
{
    if (!inference->message->head->asks_names)
        return runner->operations->submit(runner, inference);
    nf_query_message_pack(&inference->answer, &(netfold_value){.tensor = runner->input_names}, 1,
                          runner->data_max, &inference->query.error);
    return false;
}

struct nf_inference *nf_runner_step(struct nf_runner *runner)
{
    return runner->operations->step(runner);
}

void nf_runner_poll(struct nf_runner *runner)
{
    if (runner->operations->poll)
        runner->operations->poll(runner);
}

enum nf_runner_state nf_runner_state(const struct nf_runner *runner)
{
    return runner->operations->state(runner);
}

bool nf_runner_run(struct nf_runner *runner, struct nf_inference *inference, struct nf_meter *meter)
{
    runner->operations->run(runner, inference, meter);
    return inference->query.error.status == NETFOLD_OK;
}

struct nf_engine_counts nf_runner_counts(const struct nf_runner *runner)
{
    return runner->operations->counts(runner);
}
