/* The compiled filter, run on every call number without making any call. */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "common/base/scope.h"
#include "worker/jail/inside/filter.h"

#define ERRNO(code) (SECCOMP_RET_ERRNO | (code))

static Filter filter;

static uint32_t judge_by(const FilterPart *part, struct seccomp_data call) {
    uint32_t value = 0;
    for (size_t next = 0; next < part->length; next++) {
        struct sock_filter step = part->code[next];
        switch (step.code) {
        case BPF_RET | BPF_K:
            return step.k;
        case BPF_LD | BPF_W | BPF_ABS:
            memcpy(&value, (char *)&call + step.k, sizeof value);
            break;
        case BPF_ALU | BPF_AND | BPF_K:
            value &= step.k;
            break;
        case BPF_JMP | BPF_JA:
            next += step.k;
            break;
        case BPF_JMP | BPF_JEQ | BPF_K:
            next += value == step.k ? step.jt : step.jf;
            break;
        case BPF_JMP | BPF_JGE | BPF_K:
            next += value >= step.k ? step.jt : step.jf;
            break;
        case BPF_JMP | BPF_JGT | BPF_K:
            next += value > step.k ? step.jt : step.jf;
            break;
        default:
            fail_msg("unknown instruction %#x", step.code);
        }
    }
    fail_msg("the filter ran off its end");
    return 0;
}

/* As the kernel does it: the gravest action counts, and among equals the newest filter's. */
static uint32_t judge(struct seccomp_data call) {
    uint32_t inner = judge_by(&filter.inner, call), outer = judge_by(&filter.keeper, call);
    bool outer_wins =
        (int32_t)(outer & SECCOMP_RET_ACTION_FULL) < (int32_t)(inner & SECCOMP_RET_ACTION_FULL);
    return outer_wins ? outer : inner;
}

static uint32_t verdict(int number, uint64_t first, uint64_t second) {
    return judge((struct seccomp_data){number, seccomp_arch_native(), 0, {first, second}});
}

static void each_number_gets_the_verdict_of_its_name(UNUSED void **state) {
    size_t allowed = 0;
    for (int number = 0; number < 4096; number++) {
        AUTO(free) char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
        uint32_t expected = ERRNO(ENOSYS);
        bool is_known = name && (number <= 334 || (number >= 424 && number <= 450));
        if (is_known && number != SYS_clone3)
            expected = filter_lists(name) ? SECCOMP_RET_ALLOW : ERRNO(EPERM);
        if (is_known && strstr(name, "setxattr"))
            expected = ERRNO(EOPNOTSUPP);
        if (number == SYS_sched_setaffinity)
            expected = ERRNO(0);
        if (number == SYS_ptrace)
            expected = ERRNO(EPERM);
        assert_int_equal(verdict(number, AF_UNIX, 0), expected);
        allowed += expected == SECCOMP_RET_ALLOW;
    }
    assert_in_range(allowed, 200, 300);
    assert_false(filter_lists("mount"));
    assert_false(filter_lists("ea")); /* It is only a part of "read". */
}

static void upper_bits_hide_nothing(UNUSED void **state) {
    const uint64_t high = 1ULL << 32;
    assert_int_equal(verdict(SYS_ioctl, 0, TIOCGWINSZ), SECCOMP_RET_ALLOW);
    assert_int_equal(verdict(SYS_ioctl, 0, high | TIOCSTI), ERRNO(EPERM));
    for (uint64_t family = 0; family < 64; family++) {
        bool usual =
            family == AF_UNIX || family == AF_INET || family == AF_INET6 || family == AF_NETLINK;
        assert_int_equal(verdict(SYS_socket, family, SOCK_DGRAM) == SECCOMP_RET_ALLOW, usual);
        assert_int_equal(verdict(SYS_socket, high | family, SOCK_DGRAM), ERRNO(EAFNOSUPPORT));
    }
}

static void only_unix_sockets_have_sequenced_packets(UNUSED void **state) {
    assert_int_equal(verdict(SYS_socket, AF_UNIX, SOCK_SEQPACKET), SECCOMP_RET_ALLOW);
    assert_int_equal(verdict(SYS_socket, AF_INET, SOCK_SEQPACKET | SOCK_CLOEXEC),
                     ERRNO(EPROTONOSUPPORT));
    assert_int_equal(verdict(SYS_socket, AF_INET6, SOCK_SEQPACKET), ERRNO(EPROTONOSUPPORT));
}

static void the_outer_part_passes_only_what_builds_a_jail(UNUSED void **state) {
    size_t extra = 0;
    for (int number = 0; number < 4096; number++) {
        struct seccomp_data call = {number, seccomp_arch_native(), 0, {AF_UNIX}};
        extra += judge_by(&filter.outer, call) != judge(call) && number != SYS_sched_setaffinity;
    }
    assert_int_equal(extra, 11);
    assert_int_equal(judge_by(&filter.outer, (struct seccomp_data){SYS_bpf, seccomp_arch_native()}),
                     ERRNO(EPERM));
    assert_int_equal(
        judge_by(&filter.outer, (struct seccomp_data){SYS_mount, seccomp_arch_native()}),
        SECCOMP_RET_ALLOW);
    assert_in_range(filter.inner.length, 1, 64); /* Every job pays for each instruction. */
}

/* cachestat, fchmodat2 and mseal among them, whether or not libseccomp has heard of them. */
static void newer_calls_look_absent(UNUSED void **state) {
    for (int number = 451; number < 4096; number++)
        assert_int_equal(verdict(number, 0, 0), ERRNO(ENOSYS));
}

static void tracing_can_only_read_registers(UNUSED void **state) {
    for (uint64_t request = 0; request < 0x5000; request++) {
        uint32_t expected = ERRNO(EPERM);
        if (request == PTRACE_ATTACH || request == PTRACE_DETACH || request == PTRACE_CONT ||
            request == 12 || request == PTRACE_GETREGSET)
            expected = SECCOMP_RET_ALLOW;
        assert_int_equal(verdict(SYS_ptrace, request, 2), expected);
    }
}

static void another_abi_kills(UNUSED void **state) {
    for (int number = 0; number < 4096; number++)
        assert_int_equal(judge((struct seccomp_data){number, SCMP_ARCH_X86}),
                         SECCOMP_RET_KILL_PROCESS);
}

int main(void) {
    filter_compile(&filter);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_number_gets_the_verdict_of_its_name),
        cmocka_unit_test(upper_bits_hide_nothing),
        cmocka_unit_test(only_unix_sockets_have_sequenced_packets),
        cmocka_unit_test(the_outer_part_passes_only_what_builds_a_jail),
        cmocka_unit_test(newer_calls_look_absent),
        cmocka_unit_test(tracing_can_only_read_registers),
        cmocka_unit_test(another_abi_kills),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
