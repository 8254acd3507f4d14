// Runs one step of a decoder in llama.cpp. Unlike llama-bench, it takes given
// tokens, computes every position's logits, and writes them to be checked.
//
// llama_driver MODEL THREADS ROWS CACHED LENGTH f32|f16 FLASH TOKENS LOGITS
//
// TOKENS holds int32[ROWS][CACHED + LENGTH]. The driver fills the cache, runs
// the step, writes LOGITS and prints the step's milliseconds. It then runs the
// step and prints them again for each line of its standard input.

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  struct llama_context *context;
  llama_batch batch;
  llama_token *tokens;
  int rows, cached, total;
} Step;

static void require(bool holds, const char *action) {
  if (!holds) {
    fprintf(stderr, "llama.cpp cannot %s\n", action);
    exit(1);
  }
}

// Runs positions [begin, end) of every row, and returns the milliseconds.
static double run(Step *step, int begin, int end) {
  llama_batch *batch = &step->batch;
  batch->n_tokens = 0;
  for (int row = 0; row < step->rows; ++row) {
    llama_memory_seq_rm(llama_get_memory(step->context), row, begin, -1);
    for (int position = begin; position < end; ++position) {
      int index = batch->n_tokens++;
      batch->token[index] = step->tokens[row * step->total + position];
      batch->pos[index] = position;
      batch->n_seq_id[index] = 1;
      batch->seq_id[index][0] = row;
      batch->logits[index] = (int8_t)(position >= step->cached);
    }
  }
  int64_t start = llama_time_us();
  require(llama_decode(step->context, *batch) == 0, "decode");
  llama_synchronize(step->context);
  return (double)(llama_time_us() - start) / 1000;
}

static void readTokens(Step *step, const char *path) {
  size_t count = (size_t)step->rows * step->total;
  step->tokens = calloc(count, sizeof(llama_token));
  FILE *file = fopen(path, "rb");
  require(file && step->tokens, "open the tokens");
  require(fread(step->tokens, sizeof(llama_token), count, file) == count,
          "read the tokens");
  fclose(file);
}

static void writeLogits(const Step *step, const char *path) {
  const struct llama_model *model = llama_get_model(step->context);
  size_t width = llama_vocab_n_tokens(llama_model_get_vocab(model));
  FILE *file = fopen(path, "wb");
  require(file, "open the logits");
  for (int index = 0; index < step->batch.n_tokens; ++index)
    fwrite(llama_get_logits_ith(step->context, index), sizeof(float), width,
           file);
  require(fclose(file) == 0, "write the logits");
}

int main(int count, char **words) {
  if (count == 1)
    return puts(llama_print_system_info()) < 0;
  require(count == 10, "run with these arguments");
  Step step = {.rows = atoi(words[3]), .cached = atoi(words[4])};
  step.total = step.cached + atoi(words[5]);
  readTokens(&step, words[8]);

  llama_backend_init();
  struct llama_model_params loading = llama_model_default_params();
  loading.n_gpu_layers = 0;
  struct llama_model *model = llama_model_load_from_file(words[1], loading);
  require(model, "load the model");

  struct llama_context_params options = llama_context_default_params();
  options.n_threads = options.n_threads_batch = atoi(words[2]);
  options.n_seq_max = step.rows;
  // It rounds a row's cache to 256 positions.
  options.n_ctx = step.rows * ((step.total + 255) / 256 * 256);
  options.n_batch = options.n_ctx;
  options.type_k = options.type_v =
      strcmp(words[6], "f32") == 0 ? GGML_TYPE_F32 : GGML_TYPE_F16;
  options.flash_attn_type = atoi(words[7]) ? LLAMA_FLASH_ATTN_TYPE_ENABLED
                                           : LLAMA_FLASH_ATTN_TYPE_DISABLED;
  step.context = llama_init_from_model(model, options);
  require(step.context, "make a context");
  step.batch = llama_batch_init(step.rows * step.total, 0, 1);

  if (step.cached)
    run(&step, 0, step.cached);
  double milliseconds = run(&step, step.cached, step.total);
  writeLogits(&step, words[9]);
  for (;;) {
    printf("%f\n", milliseconds);
    fflush(stdout);
    if (getchar() == EOF)
      return 0;
    milliseconds = run(&step, step.cached, step.total);
  }
}
