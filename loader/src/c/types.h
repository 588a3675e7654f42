#ifndef HARDWIRE_TYPES_1
#define HARDWIRE_TYPES_1

/* The alignment of a model's memory. */
#define HARDWIRE_ALIGNMENT 64

typedef enum hardwire_status {
    HARDWIRE_OK = 0,
    HARDWIRE_NULL_POINTER = 1,
    HARDWIRE_MISALIGNED = 2,
    HARDWIRE_BAD_ARGUMENT = 3,      /* A wrong count or size, or a destroyed model. */
    HARDWIRE_BUSY = 4,              /* Another thread is in a call on this model. */
    HARDWIRE_IO = 5,
    HARDWIRE_DAMAGED = 6,           /* The plan is cut off, changed or unsound. */
    HARDWIRE_NEWER = 7,             /* The plan needs a later release of the loader. */
    HARDWIRE_WRONG_TARGET = 8,      /* This machine lacks the instructions or the GPU. */
    HARDWIRE_RESOURCES = 9,         /* No memory or thread, or the GPU's driver refused. */
    HARDWIRE_RUN_FAILED = 10,       /* The model ended the run, as at a loop's capacity. */
    HARDWIRE_SELF_TEST_FAILED = 11,
    HARDWIRE_INTERNAL = 12          /* A fault in Hardwire. */
} hardwire_status;

/* An input or an output. Its elements are dense, in row-major order. */
typedef struct hardwire_port {
    const char *name;    /* UTF-8. */
    const char *type;    /* Such as "f32", "i64" or "bool". */
    size_t rank;
    const size_t *shape;
    size_t bytes;
    ptrdiff_t length_of; /* The output that has this as the true size of one axis, or -1. */
} hardwire_port;

/* Its ports are those of the first entry. */
typedef struct hardwire_info {
    const char *target;  /* Such as "avx2" or "gfx942". */
    size_t memory_bytes; /* What creating a model takes: a multiple of HARDWIRE_ALIGNMENT. */
    size_t input_count;
    const hardwire_port *inputs;
    size_t output_count;
    const hardwire_port *outputs;
} hardwire_info;

/* `data` is aligned for the port's element type, and `bytes` is the port's. */
typedef struct hardwire_input {
    const void *data;
    size_t bytes;
} hardwire_input;

typedef struct hardwire_output {
    void *data;
    size_t bytes;
} hardwire_output;

#endif

#ifndef HARDWIRE_TYPES_2
#define HARDWIRE_TYPES_2

/* One function of a model. All share the weights, the states and the memory. */
typedef struct hardwire_entry {
    const char *name;    /* UTF-8. A model that names no entry has one, "forward". */
    size_t input_count;
    const hardwire_port *inputs;
    size_t output_count;
    const hardwire_port *outputs;
    size_t dimension_count;
    const char *const *dimensions; /* Their names, in the order that resizing takes. */
} hardwire_entry;

#endif
