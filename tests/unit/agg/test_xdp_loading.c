/* Loading the engine's programs into the kernel. */
#include "net/socket.h"
#include "xdp_rig.h"

#include <errno.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void describe(int fd, void *info, uint32_t size)
{
    union bpf_attr query = {.info = {(uint32_t)fd, size, (uintptr_t)info}};

    assert_int_equal(syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &query, sizeof query.info), 0);
}

static uint32_t verified_instructions(int link)
{
    struct bpf_link_info attached = {0};
    struct bpf_prog_info program = {0};

    describe(link, &attached, sizeof attached);
    union bpf_attr query = {.prog_id = attached.prog_id};
    int fd = (int)syscall(SYS_bpf, BPF_PROG_GET_FD_BY_ID, &query, sizeof query.prog_id);

    describe(fd, &program, sizeof program);
    nf_close(&fd);
    return program.verified_insns;
}

/* It gives up after a million instructions, and one kernel's count may be several times another's.
 */
TEST(the_verifier_has_a_wide_margin)
{
    set_up(*(const struct setting *)*state);
    const struct nf_xdp_interface *interface = nf_xdp_interface(xdp, 0);
    for (size_t i = 0; i < NF_LENGTH(interface->links); i++)
        assert_in_range(verified_instructions(interface->links[i]), 1, 150000);
}

/* A filter stands in for it, and cannot be taken off, so this test is the last. */
TEST(an_old_kernel_is_named)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_bpf, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EINVAL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct nf_error error;

    set_up(*(const struct setting *)*state);
    assert_int_equal(
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){NF_LENGTH(code), code}), 0);
    assert_null(nf_xdp_open("wire", NF_MIB, 1, &error));
    assert_contains(error.message, "it takes 6.6 or later");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH(the_verifier_has_a_wide_margin, .children = 2, .block = 64),
        WITH(an_old_kernel_is_named, .children = 2, .block = 64),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
