/* A test of the interface: entries, states, and each wrong call. */
#include <stdint.h>

#include "board.h"
#include "level.h"
#include "total.h"

#define CHECK(holds) if (!(holds)) return board_fail(#holds)

static _Alignas(HARDWIRE_ALIGNMENT) char memory[LEVEL_MEMORY_BYTES + TOTAL_MEMORY_BYTES];

static int codes(void) {
    static const int8_t audio[] = {-128, 23, 127}, from_litert[] = {-7, -3, 9};
    int8_t levels[3];
    hardwire_input input = {audio, 3}, cut = {audio, 2};
    hardwire_output output = {levels, 3};
    hardwire_info info;
    level_model *model;
    size_t shape[2];
    CHECK(!level_describe(&info) && info.memory_bytes == LEVEL_MEMORY_BYTES);
    CHECK(info.inputs[0].name[0] == 'a' && info.inputs[0].shape[1] == 3 && info.outputs[0].bytes == 3);
    CHECK(!*level_last_error());
    CHECK(level_create(NULL, sizeof memory, &model) == HARDWIRE_NULL_POINTER && !model);
    CHECK(level_create(memory + 4, LEVEL_MEMORY_BYTES, &model) == HARDWIRE_MISALIGNED);
    CHECK(level_create(memory, LEVEL_MEMORY_BYTES - 1, &model) == HARDWIRE_BAD_ARGUMENT);
    CHECK(*level_last_error() && !*total_last_error());
    CHECK(!level_create(memory, LEVEL_MEMORY_BYTES, &model));
    CHECK(level_run(model, &cut, 1, &output, 1) == HARDWIRE_BAD_ARGUMENT);
    CHECK(level_run(model, &input, 1, &output, 0) == HARDWIRE_BAD_ARGUMENT);
    CHECK(level_self_test(model) == HARDWIRE_BAD_ARGUMENT && !level_input(model, 1));
    CHECK(!level_output_shape(model, 0, shape) && shape[0] == 1 && shape[1] == 3);
    CHECK(level_resize(model, shape, 1) == HARDWIRE_BAD_ARGUMENT);
    CHECK(!level_run(model, &input, 1, &output, 1));
    for (int at = 0; at < 3; at++)
        CHECK(levels[at] == from_litert[at]);
    CHECK(!level_destroy(model) && level_invoke(model) == HARDWIRE_BAD_ARGUMENT);
    return 0;
}

static int states(void) {
    static const float tens[] = {10, 10, 10};
    float sums[3];
    hardwire_input input = {tens, sizeof tens};
    hardwire_output output = {sums, sizeof sums};
    const hardwire_entry *entries;
    total_model *model;
    size_t count;
    CHECK(!total_entries(&entries, &count) && count == TOTAL_ENTRY_COUNT && !entries[1].input_count);
    CHECK(!total_create(memory + LEVEL_MEMORY_BYTES, TOTAL_MEMORY_BYTES, &model));
    CHECK(!total_run(model, &input, 1, &output, 1));
    CHECK(total_select(model, "pee") && total_select(model, "peeks") && !total_select(model, "peek"));
    CHECK(!total_run(model, NULL, 0, &output, 1) && sums[2] == 13);
    CHECK(!total_reset(model) && !total_run(model, NULL, 0, &output, 1) && sums[2] == 3);
    return 0;
}

int main(void) {
    return codes() || states();
}
