/* Runs the model once, as a Linux program for Hexagon that needs no C library.
 *
 * Standard input is model.weights and then the bytes of each input. Standard output is the bytes of each output.
 * The exit status is that of `model_run`, or SHORT_TRANSFER.
 */
#include <stddef.h>

#include "model.h"

enum { SYS_READ = 63, SYS_WRITE = 64, SYS_EXIT = 93 };
enum { STANDARD_INPUT, STANDARD_OUTPUT };
enum { SHORT_TRANSFER = 2 };

static long system_call(long number, long first, void *second, long third) {
    register long r6 __asm__("r6") = number, r0 __asm__("r0") = first, r2 __asm__("r2") = third;
    register void *r1 __asm__("r1") = second;
    __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r6), "r"(r1), "r"(r2) : "memory");
    return r0;
}

static void transfer(long call, long file, void *data, long bytes) {
    for (long done = 0, moved; done < bytes; done += moved)
        if ((moved = system_call(call, file, (char *)data + done, bytes - done)) <= 0)
            system_call(SYS_EXIT, SHORT_TRANSFER, NULL, 0);
}

/* A compiler may call these two even in a freestanding program. */

void *memcpy(void *target, const void *source, size_t bytes) {
    while (bytes--)
        ((char *)target)[bytes] = ((const char *)source)[bytes];
    return target;
}

void *memset(void *target, int value, size_t bytes) {
    while (bytes--)
        ((char *)target)[bytes] = value;
    return target;
}

#define DECLARE(type, name, count) static type name[count];
#define PASS(type, name, count) , name
#define READ(type, name, count) transfer(SYS_READ, STANDARD_INPUT, name, sizeof name);
#define WRITE(type, name, count) transfer(SYS_WRITE, STANDARD_OUTPUT, name, sizeof name);

static uint8_t weights[MODEL_WEIGHT_BYTES + 1]; /* C has no empty arrays */
MODEL_INPUTS(DECLARE)
MODEL_OUTPUTS(DECLARE)

void _start(void) {
    transfer(SYS_READ, STANDARD_INPUT, weights, MODEL_WEIGHT_BYTES);
    MODEL_INPUTS(READ)
    const enum model_status status = model_run(weights MODEL_INPUTS(PASS) MODEL_OUTPUTS(PASS));
    if (status == MODEL_OK) {
        MODEL_OUTPUTS(WRITE)
    }
    system_call(SYS_EXIT, status, NULL, 0);
}
