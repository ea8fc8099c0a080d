// The path of every call of a compiled function. It runs no Python code unless it meets new layouts.

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "bindings.h"
#include "tensor_reader.h"

namespace warpsmith::python {
namespace {

/// A program with the means to call it on PyTorch's tensors. Only a Dispatcher runs it, having matched their layouts.
class Launcher {
 public:
  Launcher(const Tuned& tuned, std::vector<size_t> places, nb::callable allocator_for, std::optional<int> gpu)
      : places_(std::move(places)),
        allocator_for_(std::move(allocator_for)),
        gpu_(gpu),
        whole_(step_for(tuned.program)) {
    ensure(places_.size() == tuned.program->executable().inputs.size(), "a launcher needs a place for each input");
    for (const auto& [input, output] : updates_in_place(tuned.program->executable())) updates_[output] = input;
  }

  /// Prepares to allocate and free between the launches. `take` may write over an expiring input, if
  /// `owns_memory` says that no other tensor has its storage.
  void plan_legs(Device& device, const TuneOptions& options, nb::callable owns_memory) {
    const Compiled& compiled = whole_.program->compiled();
    const auto legs_of = [&](const Executable& executable) {
      Legs legs;
      for (Leg& leg : cut_into_legs(executable, options.expiring, options.least_leg_saving)) {
        Step step = step_for(device.load({std::move(leg.executable), compiled.binaries}));
        legs.emplace_back(std::move(step), std::move(leg));
      }
      return legs;
    };
    legs_ = legs_of(compiled.executable);
    Executable overwriting = compiled.executable;
    overwritten_ = overwrite_inputs(overwriting, options.expiring);
    if (!overwritten_.empty()) overwriting_legs_ = legs_of(overwriting);
    owns_memory_ = std::move(owns_memory);
  }

  /// Each run of launches becomes a CUDA graph. The simulator has none.
  void use_cuda_graphs() {
    if (!gpu_) return;
    const Recorder recorder = recorder_of(*open_device("cuda:" + std::to_string(*gpu_)));
    whole_.program = replaying(whole_.program, recorder);
    for (Legs* legs : {&legs_, &overwriting_legs_}) {
      for (auto& [step, leg] : *legs) step.program = replaying(step.program, recorder);
    }
  }

  /// An output that updates an input is that tensor itself.
  nb::object run(const TensorReader& reader, const nb::tuple& tensors, const std::vector<void*>& arguments) const {
    if (!legs_.empty()) return run_legs(legs_, reader, slots_for(tensors));
    std::vector<void*> addresses;
    addresses.reserve(places_.size() + whole_.allocators.size());
    for (const size_t place : places_) addresses.push_back(arguments.at(place));
    nb::list results;
    for (size_t n = 0; n < whole_.allocators.size(); ++n) {
      if (const auto input = updates_.find(n); input != updates_.end()) {
        addresses.push_back(addresses[input->second]);
        if (returns_updates) results.append(tensors[places_[input->second]]);
        continue;
      }
      const nb::object output = whole_.allocators[n]();
      addresses.push_back(reader.address_of(output));
      results.append(output);
    }
    launch(whole_, reader, addresses);
    return nb::tuple(results);
  }

  /// Empties `list`, and lets go of each tensor after its last use. `arguments` has their addresses.
  nb::object take(const TensorReader& reader, nb::list& list, const std::vector<void*>& arguments) const {
    nb::tuple held(list);
    list.clear();
    // A retained graph, a hook or the user may still hold what the forward pass saved.
    const auto is_spare = [&](size_t input) {
      const nb::handle tensor = PyTuple_GetItem(held.ptr(), static_cast<Py_ssize_t>(places_[input]));
      return Py_REFCNT(tensor.ptr()) == 1 && nb::cast<bool>(owns_memory_(tensor));
    };
    const bool overwrites = !overwriting_legs_.empty() && std::ranges::all_of(overwritten_, is_spare);
    if (!overwrites && legs_.empty()) return run(reader, held, arguments);
    std::vector<nb::object> slots = slots_for(held);
    held.reset();
    return run_legs(overwrites ? overwriting_legs_ : legs_, reader, std::move(slots));
  }

  bool returns_updates = true;

 private:
  static constexpr int64_t kWorkspaceAlignment = 256;

  struct Step {
    std::shared_ptr<const Program> program;
    std::vector<nb::object> allocators;  // one for each output
    nb::object allocate_workspace;       // None if the program needs none
  };

  using Legs = std::vector<std::pair<Step, Leg>>;

  std::vector<nb::object> slots_for(const nb::tuple& tensors) const {
    std::vector<nb::object> slots(places_.size() + whole_.allocators.size() +
                                  whole_.program->executable().scratch.size());
    for (size_t n = 0; n < places_.size(); ++n) slots[n] = tensors[places_[n]];
    for (const auto& [output, input] : updates_) slots[places_.size() + output] = slots[input];
    return slots;
  }

  nb::object run_legs(const Legs& legs, const TensorReader& reader, std::vector<nb::object> slots) const {
    for (const auto& [step, leg] : legs) {
      std::vector<void*> addresses;
      for (const size_t slot : leg.inputs) addresses.push_back(reader.address_of(slots[slot]));
      for (size_t n = 0; n < leg.outputs.size(); ++n) {
        nb::object& output = slots[leg.outputs[n]];
        if (!output.is_valid()) output = step.allocators[n]();
        addresses.push_back(reader.address_of(output));
      }
      launch(step, reader, addresses);
      for (const size_t slot : leg.ended) slots[slot].reset();
    }
    nb::list results;
    for (size_t n = 0; n < whole_.allocators.size(); ++n) {
      if (returns_updates || !updates_.contains(n)) results.append(slots[places_.size() + n]);
    }
    return nb::tuple(results);
  }

  Step step_for(std::shared_ptr<const Program> program) const {
    const Executable& executable = program->executable();
    Step step{std::move(program), {}, nb::none()};
    for (const TensorSpec& output : executable.outputs) step.allocators.push_back(allocator_for_(TensorSpec(output)));
    if (executable.workspace_bytes > 0) {
      const int64_t bytes = executable.workspace_bytes + kWorkspaceAlignment;
      step.allocate_workspace = allocator_for_(TensorSpec::contiguous("workspace", DType::U8, {bytes}));
    }
    return step;
  }

  /// `addresses` has the inputs and then the outputs.
  void launch(const Step& step, const TensorReader& reader, std::span<void* const> addresses) const {
    // PyTorch's allocator reuses memory in stream order, so a tensor may be freed as soon as the work is queued.
    const nb::object workspace = step.allocate_workspace.is_none() ? nb::none() : step.allocate_workspace();
    const auto start = workspace.is_none() ? 0 : reinterpret_cast<intptr_t>(reader.address_of(workspace));
    void* aligned = reinterpret_cast<void*>(ceil_div(start, kWorkspaceAlignment) * kWorkspaceAlignment);

    const InputPointers inputs(addresses.data(), addresses.size() - step.allocators.size());
    const OutputPointers outputs = addresses.last(step.allocators.size());
    if (gpu_) {
      step.program->run(inputs, outputs, aligned, reader.current_stream(*gpu_));
    } else {
      const nb::gil_scoped_release released;
      step.program->run(inputs, outputs, aligned, nullptr);
    }
  }

  std::vector<size_t> places_;        // of each input among the call's arguments
  std::map<size_t, size_t> updates_;  // the input that each of these outputs is written over
  nb::callable allocator_for_;
  std::optional<int> gpu_;
  Step whole_;
  Legs legs_;
  Legs overwriting_legs_;  // for calls in which nothing else holds the inputs `overwritten_`
  std::vector<size_t> overwritten_;
  nb::callable owns_memory_;
};

/// Calls the version of a function that suits its arguments: the type, device, shape, strides and alignment of each
/// tensor, and the value of each number. `specialize` makes a missing version, as a Launcher or a plain function.
class Dispatcher {
 public:
  Dispatcher(const nb::handle& tensor_type, nb::object specialize)
      : reader_(tensor_type), specialize_(std::move(specialize)) {}

  nb::object call(const nb::args& arguments) {
    std::vector<void*> addresses;
    const Version& version = version_for(arguments, addresses);
    return version.launcher != nullptr ? version.launcher->run(reader_, arguments, addresses)
                                       : version.function(*arguments);
  }

  /// A call that empties the list, so that an argument can be freed before the call ends. A plain function does that
  /// if it has a method `take` of its own.
  nb::object take(nb::list arguments) {
    std::vector<void*> addresses;
    const Version& version = version_for(nb::tuple(arguments), addresses);
    if (version.launcher != nullptr) return version.launcher->take(reader_, arguments, addresses);
    if (nb::hasattr(version.function, "take")) return version.function.attr("take")(arguments);
    const nb::tuple held(arguments);
    arguments.clear();
    return version.function(*held);
  }

 private:
  using Signature = std::vector<int64_t>;
  enum Tag : int64_t { kInteger = -1, kReal = -2, kOddTensor = -3, kOther = -4 };

  struct Version {
    nb::object function;
    const Launcher* launcher = nullptr;
  };

  struct SignatureHash {
    size_t operator()(const Signature& signature) const {
      size_t hash = 0;
      for (const int64_t word : signature) hash = std::rotl(hash, 7) + static_cast<size_t>(word);
      return hash;
    }
  };

  const Version& version_for(const nb::tuple& arguments, std::vector<void*>& addresses) {
    Signature signature;
    signature.reserve(12 * arguments.size());
    addresses.reserve(arguments.size());
    for (const nb::handle argument : arguments) addresses.push_back(sign(argument, signature));

    auto found = versions_.find(signature);
    if (found == versions_.end()) {
      Version version{specialize_(*arguments)};
      nb::try_cast(version.function, version.launcher);
      found = versions_.emplace(std::move(signature), std::move(version)).first;
    }
    return found->second;
  }

  /// Adds `argument` to the signature, and gives its address if it is a tensor.
  void* sign(nb::handle argument, Signature& signature) const {
    if (reader_.is_tensor(argument)) {
      if (dlpack::Tensor tensor{}; reader_.describe(argument, tensor)) {
        void* address = TensorReader::address_of(tensor);
        const int alignment = std::countr_zero(reinterpret_cast<uintptr_t>(address) | 16);
        signature.insert(signature.end(), {tensor.rank, tensor.dtype, tensor.device_type, tensor.device_id, alignment});
        signature.insert(signature.end(), tensor.shape, tensor.shape + tensor.rank);
        signature.insert(signature.end(), tensor.strides, tensor.strides + tensor.rank);
        return address;
      }
      PyErr_Clear();
      signature.push_back(kOddTensor);
      for (const nb::handle size : nb::object(argument.attr("shape"))) signature.push_back(nb::cast<int64_t>(size));
    } else if (nb::isinstance<nb::int_>(argument)) {
      signature.insert(signature.end(), {kInteger, nb::cast<int64_t>(argument)});
    } else if (nb::isinstance<nb::float_>(argument)) {
      signature.insert(signature.end(), {kReal, std::bit_cast<int64_t>(nb::cast<double>(argument))});
    } else {
      signature.push_back(kOther);
    }
    return nullptr;
  }

  TensorReader reader_;
  nb::object specialize_;
  std::unordered_map<Signature, Version, SignatureHash> versions_;
};

}  // namespace

void bind_dispatch(nb::module_& module) {
  nb::class_<Launcher>(module, "Launcher")
      .def(nb::init<const Tuned&, std::vector<size_t>, nb::callable, std::optional<int>>(), "tuned"_a, "places"_a,
           "allocator_for"_a, "gpu"_a.none())
      .def("plan_legs", &Launcher::plan_legs, "device"_a, "options"_a, "owns_memory"_a)
      .def("use_cuda_graphs", &Launcher::use_cuda_graphs)
      .def_rw("returns_updates", &Launcher::returns_updates);
  nb::class_<Dispatcher>(module, "Dispatcher", nb::dynamic_attr(), nb::is_weak_referenceable())
      .def(nb::init<nb::handle, nb::object>(), "tensor_type"_a, "specialize"_a)
      .def("__call__", &Dispatcher::call, nb::sig("def __call__(self, *arguments: typing.Any) -> typing.Any"))
      .def("take", &Dispatcher::take, nb::sig("def take(self, arguments: list, /) -> typing.Any"));
}

}  // namespace warpsmith::python
