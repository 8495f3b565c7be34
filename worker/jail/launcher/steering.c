#include "worker/jail/launcher/steering.h"

#include <linux/bpf.h>
#include <netinet/in.h>
#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>

#include "common/base/scope.h"

typedef struct bpf_insn Instruction;

/* What a jump names in place of its distance, until the program is complete. */
enum { TO_PROXY = 1000, TO_JOB, TO_NOBODY };
enum { R0, R1, R2, R3, R6 = 6, R7, FRAME = 10 };

#define SET(to, value)                                                                             \
    { BPF_ALU64 | BPF_MOV | BPF_K, (to), 0, 0, (value) }
#define COPY(to, from)                                                                             \
    { BPF_ALU64 | BPF_MOV | BPF_X, (to), (from) }
#define READ(field)                                                                                \
    { BPF_LDX | BPF_MEM | BPF_W, R2, R6, offsetof(struct bpf_sk_lookup, field) }
#define MASK(bits)                                                                                 \
    { BPF_ALU | BPF_AND | BPF_K, R2, 0, 0, (int32_t)(bits) }
#define JUMP_IF(test, value, target)                                                               \
    { BPF_JMP32 | (test) | BPF_K, R2, 0, (target), (int32_t)(value) }
#define CALL(name)                                                                                 \
    { BPF_JMP | BPF_CALL, .imm = BPF_FUNC_##name }
#define RETURN(verdict)                                                                            \
    SET(R0, verdict), {                                                                            \
        BPF_JMP | BPF_EXIT                                                                         \
    }

typedef struct SteeringProgram {
    Instruction code[JAIL_LOOPBACK_PORTS_MAX + 64];
    size_t length;
} SteeringProgram;

/* Returns where the instructions start. */
#define EMIT(program, ...)                                                                         \
    emit((program), (Instruction[]){__VA_ARGS__}, COUNT_OF(((Instruction[]){__VA_ARGS__})))

static int emit(SteeringProgram *program, const Instruction *code, size_t count) {
    memcpy(program->code + program->length, code, count * sizeof *code);
    program->length += count;
    return (int)(program->length - count);
}

/* "Local" is the connection's destination. All but the job's own loopback goes to the proxy. */
static void emit_choice(SteeringProgram *program, const JailNetwork *network) {
    EMIT(program, COPY(R6, R1), READ(protocol), JUMP_IF(BPF_JNE, IPPROTO_TCP, TO_JOB),
         READ(local_port));
    for (size_t i = 0; i < JAIL_LOOPBACK_PORTS_MAX && network->loopback_ports[i]; i++)
        EMIT(program, JUMP_IF(BPF_JEQ, network->loopback_ports[i], TO_PROXY));
    /* The address of the other family reads as zeros, and so does the start of ::1. */
    EMIT(program, READ(local_ip6[0]), JUMP_IF(BPF_JNE, 0, TO_PROXY));
    EMIT(program, READ(local_ip4), JUMP_IF(BPF_JEQ, 0, TO_JOB));
    EMIT(program, MASK(htonl(-JAIL_NAMES_SIZE)),
         JUMP_IF(BPF_JEQ, htonl(JAIL_NAMES_RANGE), TO_PROXY));
    EMIT(program, MASK(htonl(IN_CLASSA_NET)),
         JUMP_IF(BPF_JNE, htonl(INADDR_LOOPBACK & IN_CLASSA_NET), TO_PROXY));
}

/* The listener is entry 0 of `map`, until the proxy stops listening. */
static int emit_handover(SteeringProgram *program, int map) {
    int start = EMIT(program, {BPF_ST | BPF_MEM | BPF_W, FRAME, .off = -4, .imm = 0},
                     COPY(R2, FRAME), {BPF_ALU64 | BPF_ADD | BPF_K, R2, .imm = -4});
    EMIT(program, {BPF_LD | BPF_IMM | BPF_DW, R1, BPF_PSEUDO_MAP_FD, .imm = map}, {0});
    EMIT(program, CALL(map_lookup_elem), {BPF_JMP | BPF_JEQ | BPF_K, R0, .off = TO_NOBODY});
    EMIT(program, COPY(R7, R0), COPY(R1, R6), COPY(R2, R7), SET(R3, 0), CALL(sk_assign));
    EMIT(program, COPY(R1, R7), CALL(sk_release), RETURN(SK_PASS));
    return start;
}

static void compile(SteeringProgram *program, const JailNetwork *network, int map) {
    emit_choice(program, network);
    int to_job = EMIT(program, RETURN(SK_PASS));
    int to_proxy = emit_handover(program, map);
    int to_nobody = EMIT(program, RETURN(SK_DROP));
    const int targets[] = {to_proxy, to_job, to_nobody};
    for (size_t i = 0; i < program->length; i++)
        if (program->code[i].off >= TO_PROXY)
            program->code[i].off = (int16_t)(targets[program->code[i].off - TO_PROXY] - (int)i - 1);
}

/* The kernel wants zeros beyond the fields that it knows, so only those that are set are sent. */
#define BPF(command, last_field, ...)                                                              \
    (int)syscall(SYS_bpf, (command), &(union bpf_attr){__VA_ARGS__},                               \
                 offsetof(union bpf_attr, last_field) + sizeof(union bpf_attr){0}.last_field)

int steering_attach(const JailNetwork *network, int space, int listener) {
    AUTO(close)
    int map = BPF(BPF_MAP_CREATE, max_entries, .map_type = BPF_MAP_TYPE_SOCKMAP,
                  .key_size = sizeof(int), .value_size = sizeof listener, .max_entries = 1);
    if (map < 0 || BPF(BPF_MAP_UPDATE_ELEM, value, .map_fd = (unsigned)map,
                       .key = (uintptr_t) & (int){0}, .value = (uintptr_t)&listener) < 0)
        return -1;
    SteeringProgram program = {0};
    compile(&program, network, map);
    AUTO(close)
    int loaded = BPF(BPF_PROG_LOAD, expected_attach_type, .prog_type = BPF_PROG_TYPE_SK_LOOKUP,
                     .insn_cnt = (unsigned)program.length, .insns = (uintptr_t)program.code,
                     .license = (uintptr_t) "Apache-2.0", .expected_attach_type = BPF_SK_LOOKUP);
    return BPF(BPF_LINK_CREATE, link_create.attach_type,
               .link_create = {.prog_fd = (unsigned)loaded,
                               .target_fd = (unsigned)space,
                               .attach_type = BPF_SK_LOOKUP});
}
