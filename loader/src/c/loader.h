typedef struct hardwire_plan hardwire_plan;
typedef struct hardwire_model hardwire_model;

/* Verifies a saved plan, binary or JSON, from a file or from bytes that need not outlast the call.
 * The checks catch accidents, not forgeries: trust a plan as far as a shared library. */
hardwire_status hardwire_open(const char *path, hardwire_plan **plan);
hardwire_status hardwire_read(const void *data, size_t bytes, hardwire_plan **plan);

/* The same without reading the file, which must not be written to until the plan and its models end. */
hardwire_status hardwire_map(const char *path, hardwire_plan **plan);

/* Frees a plan. Its models go on working. */
hardwire_status hardwire_close(hardwire_plan *plan);

/* Describes a plan. The strings and arrays last until it is closed. */
hardwire_status hardwire_describe(const hardwire_plan *plan, hardwire_info *info);

/* Lists its entries, of which there is at least one. They last as long. */
hardwire_status hardwire_entries(const hardwire_plan *plan, const hardwire_entry **entries,
                                 size_t *count);

/* Makes a model in `memory`, which is aligned to HARDWIRE_ALIGNMENT, and stays where it is until
 * the model is destroyed. Models share the weights, and each can run on its own thread. */
hardwire_status hardwire_create(const hardwire_plan *plan, void *memory, size_t bytes,
                                hardwire_model **model);
