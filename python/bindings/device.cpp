#include "bindings.h"

namespace warpsmith::python {

void bind_device(nb::module_& module) {
  struct Promise {
    Memory held;
  };
  struct Kept {
    std::function<Memory()> promise;
  };
  const nb::class_<Promise> promise(module, "Promise");
  nb::class_<Kept>(module, "Kept").def("promise", [](const Kept& kept) { return Promise{kept.promise()}; });
  nb::class_<Device>(module, "Device")
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("simulated", &Device::simulated)
      .def_prop_ro("is_cuda", &Device::is_cuda)
      .def_prop_ro("is_timed", &Device::is_timed)
      .def(
          "microseconds",
          [](Device& device, const nb::callable& work) {
            if (device.is_cuda()) fail("work on CUDA is timed on its stream");
            return device.stopwatch()->microseconds([&](Stream /*stream*/) { work(); });
          },
          "work"_a)
      .def(
          "keep",
          [](Device& device, uintptr_t host, int64_t bytes) {
            return Kept{device.keep(reinterpret_cast<void*>(host), bytes)};
          },
          "address"_a, "bytes"_a);
  module.def("open_device", open_device, "name"_a = "auto");
  module.def("describe_vulkan_devices", describe_vulkan_devices);
  module.def("has_gpu", has_gpu);
  module.def("add_nvidia_folder", add_nvidia_folder, "folder"_a);
}

}  // namespace warpsmith::python
