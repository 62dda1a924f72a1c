/* Allocates as a small transformer's training loop would, with names and scopes, and with two faults for a report to
 * find: a leak in each evaluation, and one batch that is too long. It runs no kernels. See docs/report.md. */
#define _POSIX_C_SOURCE 199309L
#include <cudapool.h>
#include <stdio.h>
#include <time.h>

#define MIB ((size_t)1 << 20)
enum { LAYERS = 12, HEADS = 16, HIDDEN = 1024, BATCH = 16, VOCABULARY = 32000 };

static const size_t layer_bytes = 12 * sizeof(float) * HIDDEN * HIDDEN;

/* A macro, so that the call site in the trace is the function that wants the block. A failure leaves NULL. */
#define ALLOCATE(block, label, bytes)           \
  do {                                          \
    pool_request_t request = POOL_REQUEST_INIT; \
    request.name = (label);                     \
    request.size = (bytes);                     \
    request.flags = POOL_STREAM_ORDERED;        \
    pool_allocate(&(block), &request, NULL);    \
  } while (0)

typedef struct {
  void *scores, *hidden, *gradient;
} layer_t;

static void compute(size_t length) {
  struct timespec pause = {0, (long)length * 4000};
  nanosleep(&pause, NULL);
}

static void release(void **block) {
  pool_free_async(*block, NULL);
  *block = NULL;
}

static size_t token_bytes(size_t length) { return BATCH * length * sizeof(float); }

static void load_model(void **weights) {
  pool_scope_push("model");
  ALLOCATE(*weights, "weights", LAYERS * layer_bytes + sizeof(float) * VOCABULARY * HIDDEN);
  pool_scope_pop();
}

static void adam_init(void **moments) {
  pool_scope_push("optimizer");
  ALLOCATE(*moments, "Adam moments", 2 * LAYERS * layer_bytes);
  pool_scope_pop();
}

static int attention(layer_t *layer, size_t length) {
  pool_scope_push("attention");
  ALLOCATE(layer->scores, "attention scores", token_bytes(length) * HEADS * length);
  compute(length);
  pool_scope_pop();
  return layer->scores != NULL;
}

static int feed_forward(layer_t *layer, size_t length) {
  pool_scope_push("mlp");
  ALLOCATE(layer->hidden, "activations", token_bytes(length) * 8 * HIDDEN);
  compute(length);
  pool_scope_pop();
  return layer->hidden != NULL;
}

static int cross_entropy(size_t length) {
  void *logits = NULL;
  pool_scope_push("loss");
  ALLOCATE(logits, "logits", token_bytes(length) * VOCABULARY);
  int granted = logits != NULL;
  compute(3 * length);
  release(&logits);
  pool_scope_pop();
  return granted;
}

static void train_step(size_t length) {
  layer_t layers[LAYERS] = {{NULL, NULL, NULL}};
  int fits = 1;
  pool_scope_push("train");
  for (int i = 0; fits && i < LAYERS; i++) fits = attention(&layers[i], length) && feed_forward(&layers[i], length);
  fits = fits && cross_entropy(length);
  if (!fits) printf("skipping a batch of length %zu: %s\n", length, pool_last_error());
  for (int i = LAYERS - 1; i >= 0; i--) {
    if (fits) ALLOCATE(layers[i].gradient, "gradients", layer_bytes);
    if (fits) compute(2 * length);
    release(&layers[i].hidden);
    release(&layers[i].scores);
  }
  compute(8000);
  for (int i = 0; i < LAYERS; i++) release(&layers[i].gradient);
  pool_scope_pop();
}

static void evaluate(void) {
  void *forgotten = NULL;
  pool_scope_push("eval");
  ALLOCATE(forgotten, "predictions", 250 * MIB);
  compute(10000);
  pool_scope_pop();
}

int main(void) {
  static const size_t lengths[] = {384, 512, 320, 640, 448, 576, 704, 352, 512, 1280, 416, 608};
  void *weights = NULL, *moments = NULL;
  load_model(&weights);
  if (!weights) {
    fprintf(stderr, "%s\n", pool_last_error());
    return 1;
  }
  compute(15000);
  adam_init(&moments);
  for (size_t step = 0; step < sizeof lengths / sizeof *lengths; step++) {
    train_step(lengths[step]);
    if (step % 3 == 2) evaluate();
  }
  release(&moments);
  release(&weights);
  return 0;
}
