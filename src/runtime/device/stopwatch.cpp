// Times work on a CUDA GPU with events, on a stream of its own.
#include "runtime/device/gpu.h"

namespace warpsmith {
namespace {

std::shared_ptr<void> owned(cuda::Handle handle, const Imported<int(cuda::Handle)>& destroy) {
  return {handle, [&destroy](cuda::Handle owned_handle) {
            if (owned_handle != nullptr) destroy.quietly(owned_handle);
          }};
}

std::shared_ptr<void> created(const Imported<int(cuda::Handle*, unsigned)>& create,
                              const Imported<int(cuda::Handle)>& destroy) {
  cuda::Handle handle = nullptr;
  cuda::check(create(&handle, 0), "make a stream or an event");
  return owned(handle, destroy);
}

class Events final : public Stopwatch {
 public:
  explicit Events(Gpu& gpu);

  double microseconds(const StreamWork& work, const StreamWork& lead_in) override;
  StreamWork capture(const StreamWork& work) override;

 private:
  void* context_;
  std::shared_ptr<void> stream_;
  std::shared_ptr<void> start_;
  std::shared_ptr<void> end_;
};

Events::Events(Gpu& gpu) : context_(gpu.context()) {
  const cuda::Driver& driver = cuda::driver();
  const cuda::ContextScope scope(context_);
  stream_ = created(driver.create_stream, driver.destroy_stream);
  start_ = created(driver.create_event, driver.destroy_event);
  end_ = created(driver.create_event, driver.destroy_event);
}

double Events::microseconds(const StreamWork& work, const StreamWork& lead_in) {
  const cuda::Driver& driver = cuda::driver();
  const cuda::ContextScope scope(context_);
  if (lead_in) lead_in(stream_.get());
  cuda::check(driver.record_event(start_.get(), stream_.get()), "record an event");
  work(stream_.get());
  cuda::check(driver.record_event(end_.get(), stream_.get()), "record an event");
  cuda::check(driver.synchronize(), "wait for the GPU");
  float milliseconds = 0;
  cuda::check(driver.elapsed_milliseconds(&milliseconds, start_.get(), end_.get()), "read a time");
  return 1e3 * milliseconds;
}

StreamWork Events::capture(const StreamWork& work) {
  const cuda::Driver& driver = cuda::driver();
  const cuda::ContextScope scope(context_);
  cuda::Handle graph = nullptr;
  cuda::check(driver.begin_capture(stream_.get(), cuda::kCaptureThreadLocal), "start a graph");
  try {
    work(stream_.get());
  } catch (...) {
    driver.end_capture(stream_.get(), &graph);
    owned(graph, driver.destroy_graph).reset();
    throw;
  }
  cuda::check(driver.end_capture(stream_.get(), &graph), "capture a graph");
  const auto recorded = owned(graph, driver.destroy_graph);
  cuda::Handle instance = nullptr;
  cuda::check(driver.instantiate_graph(&instance, recorded.get(), 0), "instantiate a graph");
  return [&driver, held = owned(instance, driver.destroy_graph_instance)](Stream stream) {
    cuda::check(driver.launch_graph(held.get(), stream), "launch a graph");
  };
}

}  // namespace

std::unique_ptr<Stopwatch> Gpu::stopwatch() { return std::make_unique<Events>(*this); }

}  // namespace warpsmith
