/* Runs and trains an export for Vulkan, with no Python and no compiler. See docs/optimize/deploy.md. */
#ifndef WARPSMITH_RUNTIME_H
#define WARPSMITH_RUNTIME_H

/* NOLINTBEGIN(modernize-*, readability-identifier-naming): this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* One thread at a time may use a model. */
typedef struct warpsmith_model warpsmith_model;

typedef enum {
  WARPSMITH_OK = 0,
  WARPSMITH_FAULT = 1,      /* a kernel met an index that is out of range, or the device was lost */
  WARPSMITH_BAD_INPUT = 2,  /* an argument or a file is wrong, and nothing was changed */
  WARPSMITH_UNAVAILABLE = 3 /* the machine lacks something: a driver, a feature, memory or disk space */
} warpsmith_status;

/* The cause of this thread's last failure. */
const char* warpsmith_last_error(void);

/* Opens the export in `folder` on the Vulkan device with this number. 0 is the best one. */
warpsmith_status warpsmith_open(const char* folder, int device, warpsmith_model** model);

/* The caller's own handles, which must outlive the model. Nothing else may use the queue during a call. */
typedef struct {
  void* instance;        /* VkInstance */
  void* physical_device; /* VkPhysicalDevice */
  void* device;          /* VkDevice */
  void* queue;           /* VkQueue */
  uint32_t queue_family;
} warpsmith_vulkan;

warpsmith_status warpsmith_open_on(const char* folder, const warpsmith_vulkan* vulkan, warpsmith_model** model);
void warpsmith_close(warpsmith_model* model);

/* The inputs are "in0", "in1" and so on, the outputs "out0" and so on, and the weights are named as in state_dict. */
typedef struct {
  const char* dtype; /* such as "f32" or "i64" */
  size_t rank;
  const int64_t* shape; /* valid until the model is closed */
  size_t bytes;
} warpsmith_tensor;

warpsmith_status warpsmith_describe(const warpsmith_model* model, const char* name, warpsmith_tensor* tensor);
/* These two move all of a tensor's elements, in row-major order. */
warpsmith_status warpsmith_write(warpsmith_model* model, const char* name, const void* data, size_t bytes);
warpsmith_status warpsmith_read(warpsmith_model* model, const char* name, void* data, size_t bytes);

/* Computes the outputs from the inputs that were last written, and waits. */
warpsmith_status warpsmith_run(warpsmith_model* model);

/* The same, and then one step of torch.optim.SGD or AdamW on the loss "out0". */
warpsmith_status warpsmith_train_sgd(warpsmith_model* model, double learning_rate, double momentum,
                                     double weight_decay);
warpsmith_status warpsmith_train_adamw(warpsmith_model* model, double learning_rate, double beta1, double beta2,
                                       double epsilon, double weight_decay);

/* The weights and the optimizer's state, as a safetensors file. A save that fails or is killed leaves the last whole.
 */
warpsmith_status warpsmith_save(warpsmith_model* model, const char* path);
warpsmith_status warpsmith_load(warpsmith_model* model, const char* path);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*, readability-identifier-naming) */

#endif
