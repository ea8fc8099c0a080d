/* Trains an export for Vulkan on one batch, and goes on from its checkpoint if there is one.
 *
 *   train EXPORT sgd|adamw STEPS CHECKPOINT INPUT...
 *
 * Each INPUT is a file with the elements of one of the model's inputs. It prints the loss before each step. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <warpsmith/runtime.h>

static void check(warpsmith_status status) {
  if (status == WARPSMITH_OK) return;
  fprintf(stderr, "%s\n", warpsmith_last_error());
  exit((int)status);
}

static void write_input(warpsmith_model* model, int number, const char* path) {
  char name[16];
  warpsmith_tensor tensor;
  snprintf(name, sizeof name, "in%d", number);
  check(warpsmith_describe(model, name, &tensor));
  FILE* file = fopen(path, "rb");
  void* data = malloc(tensor.bytes + 1);
  if (file == NULL || data == NULL) {
    perror(path);
    exit(WARPSMITH_BAD_INPUT);
  }
  check(warpsmith_write(model, name, data, fread(data, 1, tensor.bytes + 1, file)));
  free(data);
  fclose(file);
}

int main(int argc, char** argv) {
  if (argc < 5) {
    fputs("usage: train EXPORT sgd|adamw STEPS CHECKPOINT INPUT...\n", stderr);
    return WARPSMITH_BAD_INPUT;
  }
  const char* checkpoint = argv[4];
  warpsmith_model* model = NULL;
  check(warpsmith_open(argv[1], 0, &model));
  if (access(checkpoint, F_OK) == 0) check(warpsmith_load(model, checkpoint));
  for (int n = 5; n < argc; ++n) write_input(model, n - 5, argv[n]);

  for (long left = strtol(argv[3], NULL, 10); left > 0; --left) {
    float loss = 0;
    check(strcmp(argv[2], "sgd") == 0 ? warpsmith_train_sgd(model, 0.05, 0.9, 1e-4)
                                      : warpsmith_train_adamw(model, 0.01, 0.9, 0.999, 1e-8, 0.01));
    check(warpsmith_read(model, "out0", &loss, sizeof loss));
    check(warpsmith_save(model, checkpoint));
    printf("%.9g\n", loss);
    fflush(stdout);
  }
  warpsmith_close(model);
  return 0;
}
