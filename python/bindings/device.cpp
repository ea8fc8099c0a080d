#include "bindings.h"

namespace warpsmith::python {

void bind_device(nb::module_& module) {
  nb::class_<Device>(module, "Device").def_prop_ro("name", &Device::name).def_prop_ro("simulated", &Device::simulated);
  module.def("open_device", open_device, "name"_a = "auto");
  module.def("has_gpu", has_gpu);
  module.def("add_nvidia_folder", add_nvidia_folder, "folder"_a);
}

}  // namespace warpsmith::python
