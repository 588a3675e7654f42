typedef struct PREFIX_model PREFIX_model;

/* Describes the model. The strings and arrays last as long as the library is loaded. */
hardwire_status PREFIX_describe(hardwire_info *info);

/* Lists its entries, of which there is at least one. They last as long. */
hardwire_status PREFIX_entries(const hardwire_entry **entries, size_t *count);

/* Makes a model in `memory`, which is aligned to HARDWIRE_ALIGNMENT, and stays where it is until
 * the model is destroyed. Models share the weights, and each can run on its own thread. */
hardwire_status PREFIX_create(void *memory, size_t bytes, PREFIX_model **model);
