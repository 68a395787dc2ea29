// Follows the folder of train.cpp, and answers each line "HOUR AD" with the version, a logit, and the three best ads.
#include <embedbag/embedbag.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static embedbag_context* context;

static void check(embedbag_code code) {
  if (code == EMBEDBAG_OK) return;
  fprintf(stderr, "%s\n", embedbag_message(context));
  exit(1);
}

int main(int argc, char** argv) {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
    const int wants_help = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
    fputs("usage: serve_c [FOLDER]\nFollows FOLDER (live), and answers each line 'HOUR AD' of its input.\n",
          wants_help ? stdout : stderr);
    return !wants_help;
  }

  embedbag_model* model = NULL;
  int64_t ads = 0;
  check(embedbag_context_create(1, &context));
  check(embedbag_follow(context, argc > 1 ? argv[1] : "live", NULL, &model));
  check(embedbag_find_table(context, model, "ads", &ads));

  int64_t ids[2];
  while (scanf("%" SCNd64 " %" SCNd64, &ids[0], &ids[1]) == 2) {
    embedbag_progress progress;
    check(embedbag_catch_up(context, model, &progress));
    if (progress.problem && progress.is_news) fprintf(stderr, "%s\n", progress.message);

    const embedbag_batch batch = {.ids = ids, .id_count = 2, .bag_length = 1};
    embedbag_model* pin = NULL;
    embedbag_model_info info;
    embedbag_tensor_info dense;
    float row[12], scores[3];
    int64_t best[3];
    check(embedbag_pin(context, model, &pin));
    check(embedbag_describe(context, pin, &info));
    check(embedbag_lookup(context, pin, &batch, row, 12));
    check(embedbag_top_k(context, pin, ads, row + 4, 8, 3, NULL, best, 3, scores, 3));
    check(embedbag_find_tensor(context, pin, "dense", &dense));
    if (strcmp(dense.dtype, "F32") != 0 || dense.byte_count != sizeof row) abort();
    double logit = 0;
    for (int i = 0; i < 12; ++i) logit += (double)row[i] * ((const float*)dense.data)[i];
    embedbag_close(pin);

    printf("%" PRIu64 " %" PRId64 " %.12f", info.sequence, info.version, logit);
    printf(" %" PRId64 " %" PRId64 " %" PRId64 "\n", best[0], best[1], best[2]);
    fflush(stdout);
  }
  embedbag_close(model);
  embedbag_context_destroy(context);
  return 0;
}
