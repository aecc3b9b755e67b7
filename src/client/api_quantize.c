/* The public function for error feedback. It reads only what never changes, so it takes no lock. */
#include "base/floats.h"
#include "client/api.h"
#include "client/arguments.h"
#include "reduce/quantized.h"

netfold_status netfold_quantize(netfold_comm *comm, void *values, float *residual, uint64_t count,
                                netfold_type type)
{
    struct nf_error error;

    if (!comm)
        return nf_api_refuse_null("the communicator");
    if (!nf_arguments_check_quantize(values, residual, count, type, &error))
        return nf_api_fail(&error);
    uint64_t mode = nf_float_mode_swap(NF_FLOAT_MODE_DEFAULT);

    nf_quantized_feed_back(nf_kernels_fastest(), comm->template->modes.wire, type, values, residual,
                           count);
    nf_float_mode_swap(mode);
    return NETFOLD_OK;
}
