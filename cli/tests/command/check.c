/* Uses two model libraries and the loader in one program. `counter` sums its input in a state. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "counter.h"
#include "hardwire.h"
#include "odd.h"

#define CHECK(condition)                                                                          \
    do {                                                                                          \
        if (!(condition)) {                                                                       \
            fprintf(stderr, "line %d: %s\n%s\n%s\n", __LINE__, #condition, counter_last_error(),  \
                    hardwire_last_error());                                                       \
            exit(1);                                                                              \
        }                                                                                         \
    } while (0)

static _Alignas(HARDWIRE_ALIGNMENT) char memory[COUNTER_MEMORY_BYTES];
static const float x[COUNTER_INPUT_0_ELEMENTS] = {1, 2, 3};
static float y[COUNTER_OUTPUT_0_ELEMENTS];
static const hardwire_input input = {x, sizeof x};
static const hardwire_output output = {y, sizeof y};

static size_t read_file(const char *path, void *to, size_t room) {
    FILE *file = fopen(path, "rb");
    CHECK(file);
    size_t bytes = fread(to, 1, room, file);
    fclose(file);
    return bytes;
}

static void *has_no_error(void *answer) {
    *(int *)answer = !*counter_last_error();
    return NULL;
}

static void describes_its_ports(void) {
    hardwire_info info;
    CHECK(counter_describe(&info) == HARDWIRE_OK && info.memory_bytes == sizeof memory);
    CHECK(info.input_count == 1 && info.output_count == 1 && info.outputs[0].length_of == -1);
    hardwire_port port = info.inputs[0];
    CHECK(!strcmp(port.name, "x") && !strcmp(port.type, "f32") && port.bytes == sizeof x);
    CHECK(port.rank == 2 && port.shape[0] == 1 && port.shape[1] == 3);

    char name[256] = {0};
    read_file("input-name.txt", name, sizeof name - 1);
    CHECK(odd_describe(&info) == HARDWIRE_OK && !strcmp(info.inputs[0].name, name));
    CHECK(!strcmp(ODD_INPUT_0_NAME, name));
}

static void runs_and_resets(void) {
    counter_model *model;
    memset(memory, 0xff, sizeof memory);
    CHECK(counter_create(memory, sizeof memory, &model) == HARDWIRE_OK);
    CHECK(counter_self_test(model) == HARDWIRE_OK);
    CHECK(counter_run(model, &input, 1, &output, 1) == HARDWIRE_OK && y[2] == -3);
    CHECK(counter_run(model, &input, 1, &output, 1) == HARDWIRE_OK && y[2] == -6);
    CHECK(counter_reset(model) == HARDWIRE_OK);
    CHECK(counter_run(model, &input, 1, &output, 1) == HARDWIRE_OK && y[0] == -1);
    CHECK(counter_destroy(model) == HARDWIRE_OK);
    CHECK(counter_run(model, &input, 1, &output, 1) == HARDWIRE_BAD_ARGUMENT);
    CHECK(counter_destroy(model) == HARDWIRE_BAD_ARGUMENT);
}

static void refuses_bad_pointers_and_sizes(void) {
    counter_model *model;
    CHECK(counter_describe(NULL) == HARDWIRE_NULL_POINTER);
    CHECK(counter_create(NULL, sizeof memory, &model) == HARDWIRE_NULL_POINTER && !model);
    CHECK(counter_create(memory, sizeof memory, NULL) == HARDWIRE_NULL_POINTER);
    CHECK(counter_create(memory + 8, sizeof memory, &model) == HARDWIRE_MISALIGNED);
    CHECK(counter_create(memory, sizeof memory - 1, &model) == HARDWIRE_BAD_ARGUMENT);
    CHECK(counter_reset(NULL) == HARDWIRE_NULL_POINTER);
    CHECK(counter_reset((counter_model *)(memory + 1)) == HARDWIRE_MISALIGNED);

    CHECK(counter_create(memory, sizeof memory, &model) == HARDWIRE_OK);
    hardwire_input null = {NULL, sizeof x}, skewed = {(const char *)x + 1, sizeof x};
    hardwire_output nowhere = {NULL, sizeof y}, small = {y, 8};
    CHECK(counter_run(model, NULL, 1, &output, 1) == HARDWIRE_NULL_POINTER);
    CHECK(counter_run(model, &null, 1, &output, 1) == HARDWIRE_NULL_POINTER);
    CHECK(counter_run(model, &input, 1, &nowhere, 1) == HARDWIRE_NULL_POINTER);
    CHECK(counter_run(model, &skewed, 1, &output, 1) == HARDWIRE_MISALIGNED);
    CHECK(counter_run(model, &input, 2, &output, 1) == HARDWIRE_BAD_ARGUMENT);
    CHECK(counter_run(model, &input, 1, &small, 1) == HARDWIRE_BAD_ARGUMENT);
    CHECK(strstr(counter_last_error(), "12 bytes, not 8"));
    /* No refused call has advanced the state. */
    CHECK(counter_run(model, &input, 1, &output, 1) == HARDWIRE_OK && y[1] == -2);
    CHECK(counter_destroy(model) == HARDWIRE_OK);

    pthread_t other;
    int is_clear = 0;
    CHECK(!pthread_create(&other, NULL, has_no_error, &is_clear) && !pthread_join(other, NULL));
    CHECK(is_clear && *counter_last_error());
}

static void loads_saved_plans(void) {
    static char file[1 << 16];
    size_t bytes = read_file("counter.plan", file, sizeof file);
    hardwire_plan *plan;
    CHECK(hardwire_open(NULL, &plan) == HARDWIRE_NULL_POINTER);
    CHECK(hardwire_open("missing.plan", &plan) == HARDWIRE_IO && !plan);
    CHECK(hardwire_read(file, bytes - 1, &plan) == HARDWIRE_DAMAGED);
    file[8]++;
    CHECK(hardwire_read(file, bytes, &plan) == HARDWIRE_NEWER);
    file[8]--;
    CHECK(hardwire_read(file, bytes, &plan) == HARDWIRE_OK && hardwire_close(plan) == HARDWIRE_OK);

    hardwire_info info;
    hardwire_model *model;
    CHECK(hardwire_open("counter.plan", &plan) == HARDWIRE_OK);
    CHECK(hardwire_describe(plan, &info) == HARDWIRE_OK);
    void *own = aligned_alloc(HARDWIRE_ALIGNMENT, info.memory_bytes);
    CHECK(hardwire_create(NULL, own, info.memory_bytes, &model) == HARDWIRE_NULL_POINTER);
    CHECK(hardwire_create(plan, own, info.memory_bytes, &model) == HARDWIRE_OK);
    CHECK(hardwire_close(plan) == HARDWIRE_OK && hardwire_self_test(model) == HARDWIRE_OK);
    CHECK(hardwire_run(model, &input, 1, &output, 1) == HARDWIRE_OK && y[2] == -3);
    CHECK(hardwire_destroy(model) == HARDWIRE_OK);
    free(own);
}

/* `dense` has schedules for 2 and 8 rows of 4, and gives 3 scores and a label for each. */
static void takes_several_sizes(void) {
    hardwire_plan *plan;
    hardwire_info info;
    hardwire_model *model;
    CHECK(hardwire_map("dense.plan", &plan) == HARDWIRE_OK && !hardwire_describe(plan, &info));
    void *own = aligned_alloc(HARDWIRE_ALIGNMENT, info.memory_bytes);
    CHECK(hardwire_create(plan, own, info.memory_bytes, &model) == HARDWIRE_OK);
    size_t rows = 9, shape[2];
    CHECK(hardwire_resize(model, &rows, 1) == HARDWIRE_BAD_ARGUMENT);
    rows = 5;
    CHECK(!hardwire_resize(model, &rows, 1) && !hardwire_output_shape(model, 0, shape));
    CHECK(shape[0] == 5 && shape[1] == 3);
    float zeros[5][4] = {{0}}, scores[5][3];
    long long best[5];
    hardwire_input inputs[] = {{zeros, sizeof zeros}, {x, sizeof x}};
    hardwire_output outputs[] = {{scores, sizeof scores}, {best, sizeof best}};
    CHECK(hardwire_run(model, inputs, 2, outputs, 2) == HARDWIRE_OK);
    CHECK(scores[4][2] == -3 && best[4] == 0);
    CHECK(!hardwire_destroy(model) && !hardwire_close(plan));
    free(own);
}

/* `add` adds its input to a total. `peek` gives that sum, and leaves the total as it was. */
static void runs_several_entries(void) {
    const hardwire_entry *entries;
    size_t count;
    CHECK(!counter_entries(&entries, &count) && count == COUNTER_ENTRY_COUNT);
    CHECK(!strcmp(entries[0].name, "forward") && !strcmp(COUNTER_ENTRY_0_NAME, "forward"));
    hardwire_plan *plan;
    hardwire_info info;
    hardwire_model *model;
    CHECK(!hardwire_open("entries.plan", &plan) && !hardwire_describe(plan, &info));
    CHECK(!hardwire_entries(plan, &entries, &count) && count == 2);
    CHECK(!strcmp(entries[1].name, "peek") && !strcmp(entries[1].outputs[0].name, "sum"));
    void *own = aligned_alloc(HARDWIRE_ALIGNMENT, info.memory_bytes);
    CHECK(hardwire_create(plan, own, info.memory_bytes, &model) == HARDWIRE_OK);
    CHECK(!hardwire_run(model, &input, 1, &output, 1) && y[2] == -3);
    CHECK(hardwire_select(model, "poke") == HARDWIRE_BAD_ARGUMENT);
    CHECK(hardwire_select(model, NULL) == HARDWIRE_NULL_POINTER && !hardwire_select(model, "peek"));
    for (int run = 0; run < 2; run++) CHECK(!hardwire_run(model, &input, 1, &output, 1) && y[2] == 6);
    CHECK(!hardwire_destroy(model) && !hardwire_close(plan));
    free(own);
}

int main(void) {
    describes_its_ports();
    runs_and_resets();
    refuses_bad_pointers_and_sizes();
    loads_saved_plans();
    takes_several_sizes();
    runs_several_entries();
    puts("passed");
}
