/* Calls the export of every_feature.cu from C. Exits with 0 if it is right, and prints the launcher's refusal. */
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "launcher.h"

int main(void) {
  float host[64];
  void *x = NULL, *y = NULL, *workspace = NULL;
  for (int i = 0; i < 64; ++i) host[i] = (float)i;
  cudaMalloc(&x, sizeof host);
  cudaMalloc(&y, sizeof host);
  cudaMalloc(&workspace, every_feature_WORKSPACE_BYTES);
  cudaMemcpy(x, host, sizeof host, cudaMemcpyHostToDevice);
  for (int call = 0; call < 2; ++call) {
    const char* refusal = every_feature_launch(x, y, workspace, NULL);
    if (refusal != NULL) return puts(refusal), 2;
  }
  if (every_feature_launch((char*)x + 4, y, workspace, NULL) == NULL) return 3;
  cudaMemcpy(host, y, sizeof host, cudaMemcpyDeviceToHost);
  for (int i = 0; i < 64; ++i) {
    if (host[i] != 2.5F * ((i + 32) % 64) + 3) return 1;
  }
  return 0;
}
