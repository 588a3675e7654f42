/* Runs once, with a buffer for each port, in order. It allocates nothing unless it fails, and then
 * leaves the outputs as they were. A stacked output is zero past its true length. */
hardwire_status PREFIX_run(PREFIX_model *model,
                           const hardwire_input *inputs, size_t input_count,
                           const hardwire_output *outputs, size_t output_count);

/* Chooses, by its name, the entry that the calls which follow run, resize and describe an output
 * of. At the start it is the first. Each keeps its own sizes. */
hardwire_status PREFIX_select(PREFIX_model *model, const char *entry);

/* Sets the size of each open dimension for the runs that follow. They start as the least that has a
 * schedule, which is what the description gives. */
hardwire_status PREFIX_resize(PREFIX_model *model, const size_t *sizes, size_t count);

/* Writes the shape that an output has at those sizes. `shape` has room for the port's rank. */
hardwire_status PREFIX_output_shape(PREFIX_model *model, size_t index, size_t *shape);

/* Gives the states their first values. */
hardwire_status PREFIX_reset(PREFIX_model *model);

/* For a model built with --self-test: checks the weights and one known answer, and resets. */
hardwire_status PREFIX_self_test(PREFIX_model *model);

/* Ends the model's threads and frees its GPU memory. The memory is then the caller's again. */
hardwire_status PREFIX_destroy(PREFIX_model *model);

/* Why this thread's last call that failed did. It is never null, and lasts until the next fails. */
const char *PREFIX_last_error(void);
