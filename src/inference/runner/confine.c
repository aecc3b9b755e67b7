#include "inference/runner/confine.h"

#include "base/numbers.h"
#include "base/process.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#define ARCHITECTURE 0
#endif

#define CLONE3 435 /* It is the same on all processors, and older headers lack it. */

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), RETURN(SECCOMP_RET_ALLOW)

static struct sock_filter filter[] = {
    LOAD(arch),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE, 1, 0),
    RETURN(SECCOMP_RET_ERRNO | EPERM),
    LOAD(nr),
    /* The descriptors that are open. */
    ALLOW(SYS_recvfrom),
    ALLOW(SYS_sendto),
    ALLOW(SYS_epoll_pwait),
#ifdef SYS_epoll_wait
    ALLOW(SYS_epoll_wait),
#endif
    ALLOW(SYS_write),
    /* Memory. */
    ALLOW(SYS_brk),
    ALLOW(SYS_mmap),
    ALLOW(SYS_munmap),
    ALLOW(SYS_mremap),
    ALLOW(SYS_mprotect),
    ALLOW(SYS_madvise),
    /* Threads. */
    ALLOW(SYS_clone),
    ALLOW(CLONE3),
    ALLOW(SYS_futex),
    ALLOW(SYS_set_robust_list),
#ifdef SYS_rseq
    ALLOW(SYS_rseq),
#endif
    ALLOW(SYS_rt_sigaction),
    ALLOW(SYS_rt_sigprocmask),
    ALLOW(SYS_rt_sigreturn),
    ALLOW(SYS_sched_yield),
    ALLOW(SYS_sched_getaffinity),
    ALLOW(SYS_getcpu),
    ALLOW(SYS_getpid),
    ALLOW(SYS_gettid),
    ALLOW(SYS_exit),
    ALLOW(SYS_exit_group),
    /* Time and chance. */
    ALLOW(SYS_clock_gettime),
    ALLOW(SYS_gettimeofday),
    ALLOW(SYS_clock_nanosleep),
    ALLOW(SYS_restart_syscall),
    ALLOW(SYS_getrandom),
    RETURN(SECCOMP_RET_ERRNO | EPERM),
};

/* A service manager may forbid these, and then sets limits of its own. */
static void limit_memory(uint64_t memory)
{
    rlim_t most = nf_process_memory("VmData") + memory;
    FILE *score = fopen("/proc/self/oom_score_adj", "we");

    setrlimit(RLIMIT_DATA, &(struct rlimit){most, most});
    if (score) {
        fputs("1000", score);
        fclose(score);
    }
}

bool nf_confine(uint64_t memory, struct nf_error *error)
{
    struct sock_fprog program = {NF_LENGTH(filter), filter};

    if (ARCHITECTURE == 0)
        return nf_fail(error, NETFOLD_ERR_SYSTEM, "ONNX Runtime runs only on x86-64 and AArch64");
    limit_memory(memory);
    prctl(PR_SET_DUMPABLE, 0); /* Otherwise each query that crashes it could dump gigabytes. */
    return (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0) ||
           nf_fail(error, NETFOLD_ERR_SYSTEM, "cannot confine ONNX Runtime with seccomp: %s",
                   strerror(errno));
}
