// Quantises a GGUF file with llama.cpp's library, as llama-quantize does.
//
// llama_quantize SOURCE OUTPUT Q8_0|Q4_0|IQ4_NL [TOKENS LENGTH]
//
// TOKENS holds int32 passages of LENGTH ids each. They give the importance
// matrix that llama-imatrix would, which takes only text.

#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MostMatrices = 4096 };

// For each matrix, the sum of the squares of each input. A null name ends it.
static struct llama_model_imatrix_data importance[MostMatrices + 1];

static void require(bool holds, const char *action) {
  if (!holds) {
    fprintf(stderr, "llama.cpp cannot %s\n", action);
    exit(1);
  }
}

static float *findSums(const char *name, size_t size) {
  struct llama_model_imatrix_data *entry = importance;
  while (entry->name && strcmp(entry->name, name) != 0)
    ++entry;
  require(entry < importance + MostMatrices, "list so many matrices");
  if (!entry->name)
    *entry = (struct llama_model_imatrix_data){
        strdup(name), calloc(size, sizeof(float)), size};
  require(entry->name && entry->data, "allocate the sums");
  return (float *)entry->data;
}

static bool observe(struct ggml_tensor *result, bool isAsking, void *unused) {
  (void)unused;
  if (isAsking)
    return result->op == GGML_OP_MUL_MAT &&
           strncmp(result->src[0]->name, "blk.", 4) == 0;
  const struct ggml_tensor *input = result->src[1];
  float *sums = findSums(result->src[0]->name, input->ne[0]);
  for (int64_t row = 0; row < input->ne[1]; ++row) {
    const float *x = (float *)((char *)input->data + row * input->nb[1]);
    for (int64_t i = 0; i < input->ne[0]; ++i)
      sums[i] += x[i] * x[i];
  }
  return true;
}

static void measureImportance(const char *source, const char *path,
                              int length) {
  struct llama_model *model =
      llama_model_load_from_file(source, llama_model_default_params());
  require(model, "load the model");
  struct llama_context_params options = llama_context_default_params();
  options.n_ctx = options.n_batch = options.n_ubatch = length;
  options.n_threads = options.n_threads_batch = 2;
  options.cb_eval = observe;
  struct llama_context *context = llama_init_from_model(model, options);
  llama_batch batch = llama_batch_init(length, 0, 1);
  FILE *file = fopen(path, "rb");
  require(context && file, "start on the tokens");
  while (fread(batch.token, sizeof(llama_token), length, file) ==
         (size_t)length) {
    for (batch.n_tokens = 0; batch.n_tokens < length; ++batch.n_tokens) {
      batch.pos[batch.n_tokens] = batch.n_tokens;
      batch.n_seq_id[batch.n_tokens] = batch.logits[batch.n_tokens] = 1;
      batch.seq_id[batch.n_tokens][0] = 0;
    }
    llama_memory_clear(llama_get_memory(context), true);
    require(llama_decode(context, batch) == 0, "decode");
  }
  fclose(file);
}

int main(int count, char **words) {
  require(count == 4 || count == 6, "run with these arguments");
  llama_backend_init();
  llama_model_quantize_params options = llama_model_quantize_default_params();
  options.ftype = strcmp(words[3], "Q8_0") == 0   ? LLAMA_FTYPE_MOSTLY_Q8_0
                  : strcmp(words[3], "Q4_0") == 0 ? LLAMA_FTYPE_MOSTLY_Q4_0
                                                  : LLAMA_FTYPE_MOSTLY_IQ4_NL;
  if (count == 6) {
    measureImportance(words[1], words[4], atoi(words[5]));
    options.imatrix = importance;
  }
  require(llama_model_quantize(words[1], words[2], &options) == 0, "quantise");
  return 0;
}
