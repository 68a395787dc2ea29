/* The C interface for serving, in C99. Link embedbag::c, or the pkg-config package embedbag-c.
 *
 * - A call returns EMBEDBAG_OK or an error code, and embedbag_message() then says what was wrong. A call that fails
 *   changes no model, sets a handle that it would have made to null, and leaves its other outputs unspecified.
 * - Arrays are the caller's, and are used only during the call. Each comes with its number of elements, which must be
 *   exactly what the call needs. An empty array may be null. Matrices are packed, row after row.
 * - Text is UTF-8 that ends in a zero byte, paths too.
 * - Fill a struct with zeros, and set what you need. Zero is always the default, and so is a null pointer to options.
 *   Later releases give meanings to the `reserved` members, so a call refuses them unless they are zero.
 * - Nothing belongs to a thread: any handle may be used or closed on another thread than the one that made it.
 */
#ifndef EMBEDBAG_EMBEDBAG_H
#define EMBEDBAG_EMBEDBAG_H

#include <stdint.h> /* NOLINT(modernize-deprecated-headers) */

/* Only the build of the shared library defines EMBEDBAG_C_EXPORTS. */
#if !defined(EMBEDBAG_C_EXPORTS)
#define EMBEDBAG_C_API
#elif defined(_WIN32)
#define EMBEDBAG_C_API __declspec(dllexport)
#else
#define EMBEDBAG_C_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" { /* NOLINTBEGIN(modernize-*) */
#endif

/* The library's version, such as "2.0.0". */
EMBEDBAG_C_API const char* embedbag_library_version(void);

/* ---- Errors and contexts ---- */

/* The numbers are those of embedbag::errc. */
typedef int32_t embedbag_code;
enum {
  EMBEDBAG_OK = 0,
  EMBEDBAG_BAD_ID = 1,        /* an id outside its table */
  EMBEDBAG_BAD_OFFSETS = 2,   /* offsets or a length that describe no batch */
  EMBEDBAG_BAD_SHAPE = 3,     /* sizes that do not match */
  EMBEDBAG_BAD_ARGUMENT = 4,  /* a null pointer, or an invalid index, option or name */
  EMBEDBAG_BAD_VALUE = 5,     /* a number that is not finite, or does not fit its layout */
  EMBEDBAG_TOO_LARGE = 6,     /* input that exceeds a documented limit */
  EMBEDBAG_OUT_OF_MEMORY = 7, /* an allocation failed */
  EMBEDBAG_IO = 9,            /* the operating system failed to read a file */
  EMBEDBAG_BAD_FILE = 10      /* a file that is damaged, or of another format */
};

/* What a call runs on: its threads, its scratch memory, and its error message. It works with any model.
 *
 * Threads: a context serves one call at a time, so give each thread or task its own. */
typedef struct embedbag_context embedbag_context;

/* A call shares its work among `threads` threads, from 1 to 4096. The calling thread is one of them. */
EMBEDBAG_C_API embedbag_code embedbag_context_create(int32_t threads, embedbag_context** context);

/* Models and pins that were made with it stay valid. Null is ignored. */
EMBEDBAG_C_API void embedbag_context_destroy(embedbag_context* context);

/* The message of the context's last failure, valid until its next call. It is never null, even for a null context. */
EMBEDBAG_C_API const char* embedbag_message(const embedbag_context* context);

/* The lowest bad position in the array that the message names, or -1. */
EMBEDBAG_C_API int64_t embedbag_error_position(const embedbag_context* context);

/* The number of ids that the context's calls have skipped so far, under `skip_bad_ids`. */
EMBEDBAG_C_API int64_t embedbag_skipped_bad_ids(const embedbag_context* context);

/* ---- Opening ---- */

/* Tables, the features that read them, and other tensors. A model is live if it came from a published snapshot or a
 * folder. A pin is also a model: one that keeps its version.
 *
 * Threads: any number of calls may use a model at once, each with its own context, even while it moves to another
 * version. Reading never blocks, and each call sees one version. Only embedbag_close() needs the handle to itself. */
typedef struct embedbag_model embedbag_model;

/* How a bag's rows are combined. An empty bag gives zeros. */
typedef int32_t embedbag_pooling;
enum {
  EMBEDBAG_SUM = 0,           /* the weighted sum */
  EMBEDBAG_MEAN = 1,          /* divided by the sum of the weights */
  EMBEDBAG_MEAN_BY_COUNT = 2, /* divided by the number of ids */
  EMBEDBAG_SQRTN = 3,         /* divided by the square root of the sum of the squared weights */
  EMBEDBAG_MAX = 4,           /* of each column. It takes no weights */
  EMBEDBAG_MIN = 5,           /* likewise */
  EMBEDBAG_UNPOOLED = 6       /* a weighted row for each id */
};

/* Says which layout a tensor of bytes was packed in, such as "q8" or "nbit4", if its file does not. */
typedef struct embedbag_packing {
  const char* tensor;
  const char* layout;
} embedbag_packing;

/* A feature, for a file that has none of its own. */
typedef struct embedbag_feature {
  const char* name;
  const char* table;
  int64_t max_length; /* the most ids in a bag, or 0 for no limit. An unpooled feature needs one */
  embedbag_pooling pooling;
  int32_t has_padding; /* needed for any `padding_id` */
  int64_t padding_id;  /* of all its bags. A batch may repeat it, but not give another */
  int32_t reserved[2];
} embedbag_feature;

typedef struct embedbag_open_options {
  /* Copies the tables into this layout, such as "q8", unless they are stored in it. GGUF's layouts, "int8" and the
   * scaled ones can be converted from, but not to. */
  const char* convert_to;
  /* These two are not for a live model. With `features`, the tables are the tensors that they name. */
  const embedbag_packing* packings;
  int64_t packing_count;
  const embedbag_feature* features;
  int64_t feature_count;
  /* These three are for a file that is opened by its path. */
  int32_t prefault;      /* reads all its pages now */
  int32_t huge_pages;    /* copies it into huge pages */
  int32_t random_access; /* for a file larger than memory. Its tables' checksums are not checked */
  int32_t skip_checksums;
  /* For embedbag_open_bytes(): makes no copy. The bytes must then stay until the model and its pins are closed. */
  int32_t borrow_bytes;
  /* For embedbag_follow(): how long it waits for the trainer's first snapshot. */
  int32_t wait_milliseconds;
  /* Serves only these tables, with no features. It is not for a live model. A `*` in a name, here or in a feature's
   * `table`, stands for the numbers from 0 up: "shard_*.weight" makes one table of all those tensors. */
  const char* const* tables;
  int64_t table_count;
  /* Takes no tensor for another's scales because of its name. Set it if they are unrelated. */
  int32_t skip_scales;
  int32_t reserved[9];
} embedbag_open_options;

/* Opens a safetensors, .npy or GGUF file, an index of several files, a checkpoint, or a published snapshot.
 *
 * If the file has no features, its tables are its tensors of one or two dimensions whose values can be read. An fp8 or
 * int8 table is multiplied by the scales beside it, which are not tables themselves. For any other tensor,
 * embedbag_find_table() gives the reason.
 *
 * Each table is read in place, in its own layout, so replace the file only by renaming another over it. These are
 * copied instead: snapshots, dynamic tables, tables that are misaligned or in another order, tables in many tensors
 * that need a packing, and f64 tables, which are served as f32. */
EMBEDBAG_C_API embedbag_code embedbag_open(embedbag_context* context, const char* path,
                                           const embedbag_open_options* options, embedbag_model** model);

/* The same, for a file's contents. */
EMBEDBAG_C_API embedbag_code embedbag_open_bytes(embedbag_context* context, const void* bytes, int64_t byte_count,
                                                 const embedbag_open_options* options, embedbag_model** model);

/* Opens the newest version in a folder that a trainer publishes into. embedbag_catch_up() keeps it up to date. Returns
 * EMBEDBAG_IO if it has found no usable snapshot after `wait_milliseconds`. Files in another layout than the first are
 * converted. */
EMBEDBAG_C_API embedbag_code embedbag_follow(embedbag_context* context, const char* folder,
                                             const embedbag_open_options* options, embedbag_model** model);

/* Makes a model that stays at the current version, so that several calls, and its tensors, all belong to one version.
 * Writers wait until it is closed, so keep it for one request. Until then `context` counts as holding it, and cannot
 * itself write the model. Any model can be pinned. */
EMBEDBAG_C_API embedbag_code embedbag_pin(embedbag_context* context, const embedbag_model* model, embedbag_model** pin);

/* Closes a model or a pin. A model's pins stay valid, and the last to be closed frees it. Null is ignored. */
EMBEDBAG_C_API void embedbag_close(embedbag_model* model);

/* ---- What a model has. The library fills these structs, and their pointers are valid until `model` is closed. ---- */

typedef struct embedbag_model_info {
  int64_t table_count;
  int64_t feature_count;
  int64_t total_width; /* the columns of embedbag_lookup()'s output */
  int64_t tensor_count;
  int64_t metadata_count;
  int64_t version;   /* the number of deltas in the sequence so far */
  uint64_t sequence; /* changes when the trainer restarts. It is 0 unless the model is live */
  int32_t is_live;
  int32_t reserved[9];
} embedbag_model_info;

typedef struct embedbag_table_info {
  const char* name;   /* empty for a .npy file */
  const char* layout; /* such as "f32", "q8", "scaled_fp8" or "Q6_K" */
  int64_t rows;       /* for a dynamic table, the most keys that it could hold when it was opened */
  int64_t dim;
  int32_t is_dynamic; /* its ids are any 64-bit keys, and a missing key is not an error */
  int32_t reserved[7];
} embedbag_table_info;

typedef struct embedbag_feature_info {
  const char* name;
  int64_t table;
  int64_t first_column; /* where its `width` columns start in embedbag_lookup()'s output */
  int64_t width;
  int64_t max_length; /* or 0 for no limit */
  embedbag_pooling pooling;
  int32_t has_padding;
  int64_t padding_id; /* of all its bags, if `has_padding` is set */
  int32_t reserved[4];
} embedbag_feature_info;

/* A tensor that is not one of the features' tables, such as a dense layer. Codes that have a tensor of scales are
 * not listed, and nor is a GGUF tensor of unknown size. */
typedef struct embedbag_tensor_info {
  const char* name;
  const char* dtype; /* as safetensors spells it: "F32", "BF16", "I64" and so on */
  const void* data;  /* aligned for that type, little-endian, and in C order */
  int64_t byte_count;
  const int64_t* shape;
  int64_t rank;
  int64_t reserved[4];
} embedbag_tensor_info;

typedef struct embedbag_metadata {
  const char* key;
  const char* value;
  int64_t value_size; /* in bytes, without the last zero */
} embedbag_metadata;

EMBEDBAG_C_API embedbag_code embedbag_describe(embedbag_context* context, const embedbag_model* model,
                                               embedbag_model_info* info);

/* Tables and features are numbered from 0. Their numbers are the same in every version. */
EMBEDBAG_C_API embedbag_code embedbag_find_table(embedbag_context* context, const embedbag_model* model,
                                                 const char* name, int64_t* table);
EMBEDBAG_C_API embedbag_code embedbag_table_at(embedbag_context* context, const embedbag_model* model, int64_t table,
                                               embedbag_table_info* info);
EMBEDBAG_C_API embedbag_code embedbag_find_feature(embedbag_context* context, const embedbag_model* model,
                                                   const char* name, int64_t* feature);
EMBEDBAG_C_API embedbag_code embedbag_feature_at(embedbag_context* context, const embedbag_model* model,
                                                 int64_t feature, embedbag_feature_info* info);

/* Tensors and metadata change with the version, so for a live model these four take only a pin. The library's own
 * entries, whose names start with "embedbag.", are left out. */
EMBEDBAG_C_API embedbag_code embedbag_find_tensor(embedbag_context* context, const embedbag_model* model,
                                                  const char* name, embedbag_tensor_info* info);
EMBEDBAG_C_API embedbag_code embedbag_tensor_at(embedbag_context* context, const embedbag_model* model, int64_t index,
                                                embedbag_tensor_info* info);
EMBEDBAG_C_API embedbag_code embedbag_find_metadata(embedbag_context* context, const embedbag_model* model,
                                                    const char* key, embedbag_metadata* entry);
EMBEDBAG_C_API embedbag_code embedbag_metadata_at(embedbag_context* context, const embedbag_model* model, int64_t index,
                                                  embedbag_metadata* entry);

/* ---- Requests ---- */

/* Ids, split into bags. Set `ids` or `ids32`, and then one of `offsets`, `offsets32` and `bag_length`. */
typedef struct embedbag_batch {
  const int64_t* ids;
  const int32_t* ids32;
  int64_t id_count;
  /* Bag b has the ids from offsets[b] up to offsets[b + 1], and the last offset is `id_count`. */
  const int64_t* offsets;
  const int32_t* offsets32;
  int64_t offset_count;
  int64_t bag_length; /* of every bag */
  /* One for each id. Without them, every weight is 1. */
  const float* weights;
  int64_t weight_count;
  int64_t padding_id;         /* an id that is not read and not counted, if `has_padding` is set */
  uint8_t has_padding;        /* needed for any `padding_id` */
  uint8_t offsets_are_starts; /* as in PyTorch: there is no last offset, and the last bag runs to the end */
  uint8_t skip_bad_ids;       /* treats an id outside its table as padding, and not as an error */
  uint8_t reserved[5];        /* so few, since GCC is several nanoseconds slower to zero a larger struct */
} embedbag_batch;

/* Looks up all the features. With B samples, bag f * B + b is sample b of feature f. `out` is B by `total_width`. */
EMBEDBAG_C_API embedbag_code embedbag_lookup(embedbag_context* context, const embedbag_model* model,
                                             const embedbag_batch* batch, float* out, int64_t out_count);

/* Looks up one table. `out` has a row of `dim` values for each bag, or with EMBEDBAG_UNPOOLED for each id. */
EMBEDBAG_C_API embedbag_code embedbag_lookup_table(embedbag_context* context, const embedbag_model* model,
                                                   int64_t table, embedbag_pooling pooling, const embedbag_batch* batch,
                                                   float* out, int64_t out_count);

typedef struct embedbag_dot_options {
  int32_t cosine; /* divides each score by the norms of its row and its query. A row or a query of zeros scores 0 */
  int32_t reserved[7];
} embedbag_dot_options;

/* Gives each id a score: the dot product of its row and its bag's query. `queries` has the shape of embedbag_lookup()'s
 * output. An id that a lookup would skip scores 0. The batch must have no weights. */
EMBEDBAG_C_API embedbag_code embedbag_lookup_dot(embedbag_context* context, const embedbag_model* model,
                                                 const embedbag_batch* batch, const float* queries,
                                                 int64_t query_value_count, const embedbag_dot_options* options,
                                                 float* scores, int64_t score_count);

/* The same for one table. `queries` has a row of `dim` values for each bag. */
EMBEDBAG_C_API embedbag_code embedbag_lookup_dot_table(embedbag_context* context, const embedbag_model* model,
                                                       int64_t table, const embedbag_batch* batch, const float* queries,
                                                       int64_t query_value_count, const embedbag_dot_options* options,
                                                       float* scores, int64_t score_count);

typedef struct embedbag_top_k_options {
  /* One bag for each query, with the ids to leave out of its results. */
  const embedbag_batch* exclude;
  /* Only these ids are considered. They may repeat. */
  const int64_t* candidates;
  int64_t candidate_count;
  int32_t has_candidates; /* needed only for an empty list whose pointer is null */
  int32_t cosine;         /* ranks by cosine, as in embedbag_dot_options */
  int32_t reserved[8];
} embedbag_top_k_options;

/* Finds, for each query of `dim` values, the k rows with the greatest dot products, best first. The search is exact,
 * and ties go to the lower id. `ids` and `scores` both have k places for each query. If there are fewer than k items,
 * the remaining places get the id -1 and a score of minus infinity. */
EMBEDBAG_C_API embedbag_code embedbag_top_k(embedbag_context* context, const embedbag_model* model, int64_t table,
                                            const float* queries, int64_t query_value_count, int64_t k,
                                            const embedbag_top_k_options* options, int64_t* ids, int64_t id_count,
                                            float* scores, int64_t score_count);

/* ---- Writing a live model. Each call returns once all earlier calls and pins have ended. Writers take turns. ---- */

/* Moves to the next version. Refuses a delta that is damaged, out of order, or of another sequence. */
EMBEDBAG_C_API embedbag_code embedbag_apply_delta(embedbag_context* context, embedbag_model* model, const char* path);
EMBEDBAG_C_API embedbag_code embedbag_apply_delta_bytes(embedbag_context* context, embedbag_model* model,
                                                        const void* bytes, int64_t byte_count);

/* Moves to any snapshot of the same tables and features. */
EMBEDBAG_C_API embedbag_code embedbag_load_snapshot(embedbag_context* context, embedbag_model* model, const char* path);
EMBEDBAG_C_API embedbag_code embedbag_load_snapshot_bytes(embedbag_context* context, embedbag_model* model,
                                                          const void* bytes, int64_t byte_count);

/* What was in the way of embedbag_catch_up(). */
typedef int32_t embedbag_problem;
enum {
  EMBEDBAG_NO_PROBLEM = 0,
  EMBEDBAG_MISSING_FOLDER = 1,
  EMBEDBAG_MISSING_SNAPSHOT = 2,
  EMBEDBAG_MISSING_DELTA = 3,
  EMBEDBAG_DAMAGED_FILE = 4,
  EMBEDBAG_OTHER_SCHEMA = 5,  /* a snapshot has other tables or features: follow the folder anew */
  EMBEDBAG_UNUSABLE_FILE = 6, /* for another reason, such as its permissions or a lack of memory */
  EMBEDBAG_OLDER_FOLDER = 7,  /* all that it has is older than what was being served */
  EMBEDBAG_HELD_BY_PIN = 8    /* a pin or a call has kept an earlier version for over a second */
};

/* What embedbag_catch_up() did. */
typedef struct embedbag_progress {
  const char* message; /* all of this, with every problem, for a person. It is valid until the context's next call */
  int64_t version;     /* that the model now has */
  uint64_t sequence;
  int64_t deltas_applied;
  int32_t loaded_snapshot;
  int32_t new_run;          /* the trainer has restarted, so the version may be lower than before */
  int32_t converted;        /* a file was in another layout */
  int32_t is_current;       /* it serves the newest version, and any problems were overcome */
  int32_t is_news;          /* the call loaded something, or its problems have changed: log the message */
  embedbag_problem problem; /* the first that it met */
  int32_t reserved[10];
} embedbag_progress;

/* Brings a model from embedbag_follow() to the newest version that it can reach. Call it every so often. A missing or
 * damaged file does not fail the call: the model keeps serving, and `progress`, which may be null, says so. The same
 * goes for a pin that is still open after a second: this call does not wait longer. */
EMBEDBAG_C_API embedbag_code embedbag_catch_up(embedbag_context* context, embedbag_model* model,
                                               embedbag_progress* progress);

#ifdef __cplusplus
} /* NOLINTEND(modernize-*) */
#endif

#endif
