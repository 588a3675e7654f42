/* Two models in one image for a Cortex-M4, with no heap and no libc. */
#include <stdint.h>

#include "board.h"
#include "keyword.h"
#include "level.h"

static _Alignas(HARDWIRE_ALIGNMENT) char keyword_memory[KEYWORD_MEMORY_BYTES];
static _Alignas(HARDWIRE_ALIGNMENT) char level_memory[LEVEL_MEMORY_BYTES];

/* Works on the ports where they lie, and so needs no buffers. */
static int spot(void) {
    keyword_model *model;
    if (keyword_create(keyword_memory, sizeof keyword_memory, &model) || keyword_self_test(model))
        return board_fail(keyword_last_error());

    float *features = keyword_input(model, 0);
    for (int at = 0; at < KEYWORD_INPUT_0_ELEMENTS; at++)
        features[at] = (float)(at % 10) / 10; /* A microphone's would go here. */
    if (keyword_invoke(model))
        return board_fail(keyword_last_error());

    const float *scores = keyword_output(model, 0);
    int best = 0;
    for (int at = 0; at < KEYWORD_OUTPUT_0_ELEMENTS; at++)
        best = scores[at] > scores[best] ? at : best;
    board_print("keyword", best);
    return 0;
}

/* Passes buffers of its own, as it would on any other machine. */
static int measure(void) {
    static const int8_t audio[LEVEL_INPUT_0_ELEMENTS] = {-128, 23, 127};
    int8_t levels[LEVEL_OUTPUT_0_ELEMENTS];
    hardwire_input input = {audio, sizeof audio};
    hardwire_output output = {levels, sizeof levels};
    level_model *model;
    if (level_create(level_memory, sizeof level_memory, &model) ||
        level_run(model, &input, 1, &output, 1))
        return board_fail(level_last_error());

    float peak = (levels[LEVEL_OUTPUT_0_ELEMENTS - 1] - LEVEL_OUTPUT_0_ZERO_POINT) * LEVEL_OUTPUT_0_SCALE;
    board_print("level", (unsigned)peak);
    return 0;
}

int main(void) {
    return spot() || measure();
}
