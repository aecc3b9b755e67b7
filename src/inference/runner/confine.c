#include "inference/runner/confine.h"

#include "base/numbers.h"
#include "base/process.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* The C library that runs this may use calls that the headers which built it lack. */
#define CLONE3 435
#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#define RSEQ 334
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#define RSEQ 293
#else
#define ARCHITECTURE 0
#define RSEQ 0
#endif

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1), RETURN(action)
#define ALLOW(call) ON(call, SECCOMP_RET_ALLOW)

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
    ALLOW(SYS_futex),
    ALLOW(SYS_set_robust_list),
    ALLOW(RSEQ),
#ifdef SYS_arch_prctl
    ALLOW(SYS_arch_prctl), /* It grants Intel's matrix registers. */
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
    ALLOW(SYS_nanosleep),
    ALLOW(SYS_restart_syscall),
    ALLOW(SYS_getrandom),
    /* New threads, but no process, which would outlive this one. A filter cannot read the flags of
     * clone3(), and the C library uses clone() where that is missing. */
    ON(CLONE3, SECCOMP_RET_ERRNO | ENOSYS),
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clone, 0, 3),
    LOAD(args[0]),
    BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, CLONE_THREAD, 0, 1),
    RETURN(SECCOMP_RET_ALLOW),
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
