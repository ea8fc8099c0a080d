#pragma once

#include <set>

#include "runtime/deploy/plan.h"
#include "runtime/deploy/safetensors.h"
#include "runtime/device/device.h"

namespace warpsmith::deploy {

/// As torch.optim's, with no dampening, Nesterov momentum or AMSGrad.
struct Sgd {
  double learning_rate = 0;
  double momentum = 0;
  double weight_decay = 0;
};

struct AdamW {
  double learning_rate = 0;
  double beta1 = 0;
  double beta2 = 0;
  double epsilon = 0;
  double weight_decay = 0;
};

/// An export on a device, where all its tensors stay.
class Model {
 public:
  Model(const std::string& folder, std::shared_ptr<Device> device);

  /// Of an input, an output or a weight.
  const TensorSpec& spec(const std::string& name) const;
  /// These two take a tensor's elements in row-major order.
  void write(const std::string& name, std::string_view elements);
  std::string read(const std::string& name);

  void run();
  /// One step on the first output, which is then the loss before it.
  void train(const Sgd& sgd);
  void train(const AdamW& adamw);

  /// The weights and the optimizer's state. A save that fails or is killed leaves the file as it was.
  void save(const std::string& path);
  /// A file that does not fit changes nothing. One with no optimizer's state starts the optimizer afresh.
  void load(const std::string& path);

 private:
  void perform(const std::string& routine);
  void step(const std::string& routine, const std::vector<double>& settings);
  /// A tensor is made when it is first needed, as zeros.
  void* address(const std::string& name);
  const std::string& own_name(const std::string& name) const;
  bool is_optimizer_state(const std::string& name) const;
  /// `stored` must have the `expected` tensors, and may have the optimizer's.
  void restore(HostTensors stored, const std::vector<std::string>& expected, const std::string& path);

  std::shared_ptr<Device> device_;
  Plan plan_;
  std::map<std::string, TensorSpec> specs_;
  std::set<std::string> unwritten_;  // inputs
  std::map<std::string, Memory> tensors_;
  std::map<std::string, std::unique_ptr<Program>> programs_;
  Memory workspace_;
  int64_t workspace_bytes_ = -1;
  int64_t adamw_steps_ = 0;
};

}  // namespace warpsmith::deploy
