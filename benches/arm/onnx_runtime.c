// Runs a model once in ONNX Runtime on one thread, between two calls of getppid for blocks.c.
//
// usage: onnx_runtime MODEL OUTPUT BYTES [INPUT FILE TYPE RANK SIZE..]..
// It prints the bytes of the named output. A wheel has no header, so the functions are taken by
// their places in the C interface's table, which never change.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MESSAGE = 2, ENVIRONMENT = 3, SESSION = 7, RUN = 9, OPTIONS = 10, THREADS = 24, TENSOR = 49,
    DATA = 51, MEMORY = 69,
};
enum { VERSION = 1, ERRORS_ONLY = 3, MOST_INPUTS = 16, MOST_AXES = 8 };

const struct { void *(**(*table)(uint32_t))(); } *OrtGetApiBase(void);

#define CALL(function, ...) \
    do { \
        void *status = table[function](__VA_ARGS__); \
        if (status) return fprintf(stderr, "%s\n", (char *)table[MESSAGE](status)), 1; \
    } while (0)

static void *read_file(const char *path, size_t *length) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END)) perror(path), exit(1);
    void *bytes = malloc(*length = ftell(file));
    rewind(file);
    if (fread(bytes, 1, *length, file) != *length) perror(path), exit(1);
    return bytes;
}

int main(int count, char **arguments) {
    void *(**table)() = OrtGetApiBase()->table(VERSION);
    void *environment, *options, *session, *memory, *inputs[MOST_INPUTS], *output = NULL, *data;
    const char *names[MOST_INPUTS];
    size_t given = 0, length;
    CALL(ENVIRONMENT, ERRORS_ONLY, "count", &environment);
    CALL(OPTIONS, &options);
    CALL(THREADS, options, 1);
    CALL(SESSION, environment, arguments[1], options, &session);
    CALL(MEMORY, 0, 0, &memory);
    for (char **next = arguments + 4; *next && given < MOST_INPUTS; given++) {
        names[given] = *next++;
        void *bytes = read_file(*next++, &length);
        int type = atoi(*next++);
        size_t rank = atoi(*next++);
        int64_t shape[MOST_AXES];
        if (rank > MOST_AXES) return fprintf(stderr, "%s has too many axes\n", names[given]), 1;
        for (size_t axis = 0; axis < rank; axis++) shape[axis] = atoll(*next++);
        CALL(TENSOR, memory, bytes, length, shape, rank, type, &inputs[given]);
    }
    getppid();
    CALL(RUN, session, NULL, names, inputs, given, &arguments[2], (size_t)1, &output);
    getppid();
    CALL(DATA, output, &data);
    fwrite(data, 1, atoll(arguments[3]), stdout);
    return 0;
}
