/* Runs once, with a buffer for each port, in order. It allocates nothing unless it fails, and then
 * leaves the outputs as they were. A stacked output is zero past its true length. */
hardwire_status PREFIX_run(PREFIX_model *model,
                           const hardwire_input *inputs, size_t input_count,
                           const hardwire_output *outputs, size_t output_count);

/* Gives the states their first values. */
hardwire_status PREFIX_reset(PREFIX_model *model);

/* For a model built with --self-test: checks the weights and one known answer, and resets. */
hardwire_status PREFIX_self_test(PREFIX_model *model);

/* Ends the model's threads and frees its GPU memory. The memory is then the caller's again. */
hardwire_status PREFIX_destroy(PREFIX_model *model);

/* Why this thread's last call that failed did. It is never null, and lasts until the next fails. */
const char *PREFIX_last_error(void);
