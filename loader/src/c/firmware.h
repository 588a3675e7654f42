/* Where an input lies in the model's memory, or null if there is none of that index. Writing it
 * there saves a buffer and a copy. A run may overwrite it. */
void *PREFIX_input(PREFIX_model *model, size_t index);

/* Runs once on the inputs that lie there. */
hardwire_status PREFIX_invoke(PREFIX_model *model);

/* Where an output of the last run lies, or null. It lasts until an input is written. */
const void *PREFIX_output(PREFIX_model *model, size_t index);
