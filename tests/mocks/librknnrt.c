/* A mock of Rockchip's runtime library. It aborts on a wrong struct layout or call order.
 *
 * Structs are read at byte offsets, for a 64-bit host, so that this file shares no definition with
 * the binding that it checks. A child process, npu_backend.py, computes the outputs.
 *
 * MOCK_NPU_BACKEND  the shell command that starts that process
 * MOCK_NPU_CHIP     the chip of the simulated board
 * MOCK_NPU_FAILURE  optional: "FUNCTION CODE" makes that function return CODE
 * MOCK_NPU_TRACE    optional: a file to which each call is appended
 */
#define _GNU_SOURCE
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s: not (%s)\n", __func__, #condition), abort()))
#define FIELD(type, base, offset) (*(type *)((char *)(base) + (offset)))
#define ENTER(argument) \
    do { int code = record_call(__func__, argument); if (code) return code; } while (0)

enum { MAX_TENSORS = 64, DESCRIPTION_BYTES = 376, INPUT_BYTES = 32, OUTPUT_BYTES = 24 };
enum { FLOAT32 = 0, FLOAT16 = 1, INT64 = 8 };
enum { NCHW = 0, NHWC = 1, UNDEFINED_LAYOUT = 3 };
enum state { IDLE, INPUTS_SET, FINISHED, OUTPUTS_HELD };

/* As npu_backend.py sends it. */
struct tensor { uint32_t rank, element_count, is_int64; };

struct context {
    struct context *self;
    enum state state;
    pid_t backend;
    int socket;
    uint32_t counts[2]; /* inputs, outputs */
    struct tensor tensors[2][MAX_TENSORS];
};

static int record_call(const char *function, int argument) {
    const char *trace_path = getenv("MOCK_NPU_TRACE"), *failure = getenv("MOCK_NPU_FAILURE");
    FILE *trace = trace_path ? fopen(trace_path, "a") : NULL;
    if (trace) {
        fprintf(trace, "%s %d\n", function, argument);
        fclose(trace);
    }
    size_t length = strlen(function);
    return failure && !strncmp(failure, function, length) ? atoi(failure + length) : 0;
}

static struct context *get_context(uint64_t handle) {
    struct context *context = (struct context *)handle;
    REQUIRE(context && context->self == context);
    return context;
}

static void send_bytes(struct context *context, const char *bytes, size_t count) {
    for (ssize_t sent; count; bytes += sent, count -= sent)
        REQUIRE((sent = write(context->socket, bytes, count)) > 0);
}

static void receive_bytes(struct context *context, void *bytes, size_t count) {
    REQUIRE(recv(context->socket, bytes, count, MSG_WAITALL) == (ssize_t)count);
}

static uint32_t get_byte_count(struct tensor tensor) {
    return tensor.element_count * (tensor.is_int64 ? 8 : 4);
}

static int get_layout(struct tensor tensor, int is_output) {
    return tensor.rank != 4 ? UNDEFINED_LAYOUT : is_output ? NCHW : NHWC;
}

static void start_backend(struct context *context) {
    int ends[2];
    char *command[] = {"sh", "-c", getenv("MOCK_NPU_BACKEND"), NULL};
    posix_spawn_file_actions_t actions;
    REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    REQUIRE(!posix_spawn(&context->backend, "/bin/sh", &actions, NULL, command, environ));
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    context->socket = ends[0];
}

int rknn_init(uint64_t *handle, const char *model, uint32_t size, uint32_t flags, void *options) {
    const char *chip = getenv("MOCK_NPU_CHIP");
    printf("I RKNN: the runtime logs to stdout\n");
    ENTER(flags);
    REQUIRE(!options && size > 4 && !memcmp(model, "RKNN", 4));
    if (!memmem(model, size, chip, strlen(chip))) return -13;
    struct context *context = calloc(1, sizeof *context);
    context->self = context;
    start_backend(context);
    send_bytes(context, (char *)&size, sizeof size);
    send_bytes(context, model, size);
    receive_bytes(context, context->counts, sizeof context->counts);
    for (int side = 0; side < 2; side++) {
        REQUIRE(context->counts[side] <= MAX_TENSORS);
        receive_bytes(context, context->tensors[side], context->counts[side] * sizeof(struct tensor));
    }
    *handle = (uint64_t)context;
    return 0;
}

int rknn_query(uint64_t handle, int command, void *result, uint32_t size) {
    struct context *context = get_context(handle);
    ENTER(command);
    if (command == 0) {
        REQUIRE(size == sizeof context->counts);
        memcpy(result, context->counts, size);
        return 0;
    }
    REQUIRE((command == 1 || command == 2) && size == DESCRIPTION_BYTES);
    uint32_t index = FIELD(uint32_t, result, 0), is_output = command == 2;
    REQUIRE(index < context->counts[is_output]);
    struct tensor tensor = context->tensors[is_output][index];
    memset((char *)result + 4, 0x7f, size - 4); /* so that a read at another offset is wrong */
    FIELD(uint32_t, result, 4) = tensor.rank;
    FIELD(uint32_t, result, 328) = tensor.element_count;
    FIELD(int, result, 336) = get_layout(tensor, is_output);
    FIELD(int, result, 340) = tensor.is_int64 ? INT64 : FLOAT16;
    return 0;
}

int rknn_set_core_mask(uint64_t handle, int mask) {
    const char *chip = getenv("MOCK_NPU_CHIP");
    REQUIRE(get_context(handle)->state == IDLE);
    ENTER(mask);
    return strcmp(chip, "rk3588") && strcmp(chip, "rk3576") ? -1 : 0;
}

int rknn_inputs_set(uint64_t handle, uint32_t count, char *inputs) {
    struct context *context = get_context(handle);
    ENTER(count);
    REQUIRE(context->state == IDLE && count == context->counts[0]);
    for (uint32_t index = 0; index < count; index++, inputs += INPUT_BYTES) {
        struct tensor tensor = context->tensors[0][index];
        REQUIRE(FIELD(uint32_t, inputs, 0) == index);
        REQUIRE(FIELD(uint32_t, inputs, 16) == get_byte_count(tensor));
        REQUIRE(FIELD(uint8_t, inputs, 20) == 0);
        REQUIRE(FIELD(int, inputs, 24) == (tensor.is_int64 ? INT64 : FLOAT32));
        REQUIRE(FIELD(int, inputs, 28) == get_layout(tensor, 0));
        send_bytes(context, FIELD(char *, inputs, 8), get_byte_count(tensor));
    }
    context->state = INPUTS_SET;
    return 0;
}

int rknn_run(uint64_t handle, void *options) {
    struct context *context = get_context(handle);
    ENTER(0);
    REQUIRE(context->state == INPUTS_SET && !options);
    context->state = FINISHED;
    return 0;
}

int rknn_outputs_get(uint64_t handle, uint32_t count, char *outputs, void *options) {
    struct context *context = get_context(handle);
    ENTER(count);
    REQUIRE(context->state == FINISHED && count == context->counts[1] && !options);
    for (uint32_t index = 0; index < count; index++, outputs += OUTPUT_BYTES) {
        struct tensor tensor = context->tensors[1][index];
        REQUIRE(FIELD(uint8_t, outputs, 0) == !tensor.is_int64);
        REQUIRE(FIELD(uint8_t, outputs, 1) == 1);
        REQUIRE(FIELD(uint32_t, outputs, 4) == index);
        REQUIRE(FIELD(uint32_t, outputs, 16) == get_byte_count(tensor));
        receive_bytes(context, FIELD(char *, outputs, 8), get_byte_count(tensor));
    }
    context->state = OUTPUTS_HELD;
    return 0;
}

int rknn_outputs_release(uint64_t handle, uint32_t count, char *outputs) {
    struct context *context = get_context(handle);
    ENTER(count);
    REQUIRE(context->state == OUTPUTS_HELD && count == context->counts[1] && outputs);
    context->state = IDLE;
    return 0;
}

int rknn_destroy(uint64_t handle) {
    struct context *context = get_context(handle);
    ENTER(0);
    REQUIRE(context->state != OUTPUTS_HELD);
    shutdown(context->socket, SHUT_WR);
    waitpid(context->backend, NULL, 0);
    close(context->socket);
    context->self = NULL; /* not freed, so that a later use of the handle is detected */
    return 0;
}
