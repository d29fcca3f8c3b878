#include "mlx_like/io/trace_scope.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "mlx_like/base/error.h"
#include "mlx_like/io/file.h"
#include "mlx_like/runtime/streams/recording.h"
#include "mlx_like/runtime/streams/worker.h"

namespace mlx_like {
namespace {

using Json = nlohmann::json;
using Span = Recording::Span;

/// A shorter time before a task runs is only the cost of taking it.
constexpr std::chrono::microseconds kShortestHold{10};

[[noreturn]] void fail_to_write(const std::string& path, const std::string& cause) {
  fail<std::runtime_error>("trace", "Cannot write '", path, "': ", cause, ".");
}

/// Gathers short lines into long writes.
class BufferedText {
 public:
  explicit BufferedText(Writer& file) : file_(file) {}

  void write(std::string_view text) {
    constexpr size_t kBufferBytes = size_t{1} << 16;
    pending_ += text;
    if (pending_.size() >= kBufferBytes) flush();
  }

  void flush() {
    file_.write(pending_.data(), pending_.size());
    pending_.clear();
  }

 private:
  Writer& file_;
  std::string pending_;
};

/// Writes a recording in Chrome's trace event format, one event to a line.
class TimelineWriter {
 public:
  TimelineWriter(const Recording& recording, Writer& file) : recording_(recording), file_(file) {}

  void write() {
    const Json notes = {{"dropped_events", recording_.dropped}, {"streams", stream_report()}};
    file_.write(concat("{\"otherData\":", text_of(notes), ",\"traceEvents\":[\n"));
    file_.write(text_of(
        {{"ph", "M"}, {"name", "process_name"}, {"pid", 1}, {"args", {{"name", "mlx_like"}}}}));
    for (const Recording::Task& task : recording_.tasks) {
      if (!task.fence->worker().on_gpu()) add_task(task);
    }
    for (const Recording::Task& task : recording_.tasks) {
      if (task.fence->worker().on_gpu()) add_task(task);
    }
    std::map<int, size_t> compilers;
    for (const auto& [thread, span] : recording_.compilations) {
      const size_t number = compilers.try_emplace(thread, compilers.size() + 1).first->second;
      add_slice({row(concat("compiler ", number)), span}, "compilation", "a compilation");
    }
    for (const Recording::Task& task : recording_.tasks) {
      std::set<const Fence*> inputs;
      for (const FenceRef& input : task.waits) {
        if (inputs.insert(input.get()).second) add_arrow(*input, *task.fence);
      }
    }
    add_event_arrows();
    file_.write("\n]}\n");
    file_.flush();
  }

 private:
  struct Slice {
    int row;
    Span span;
  };

  static std::string text_of(const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
  }
  static double microseconds(Clock::duration time) {
    return std::chrono::duration<double, std::micro>(time).count();
  }

  void add(int row, Clock::time_point time, Json event) {
    event["pid"] = 1;
    event["tid"] = row;
    event["ts"] = microseconds(time - recording_.began);
    file_.write(",\n" + text_of(event));
  }

  int row(const std::string& name) {
    const auto [found, is_new] = rows_.try_emplace(name, rows_.size() + 1);
    if (is_new) {
      add(found->second, recording_.began,
          {{"ph", "M"}, {"name", "thread_name"}, {"args", {{"name", name}}}});
    }
    return found->second;
  }

  std::string name_of(const Worker& worker) {
    if (worker.in_order() || !worker.on_gpu()) return worker.name();
    const size_t number = lanes_.try_emplace(&worker, lanes_.size() + 1).first->second;
    return concat("copy stream ", number, " of ", worker.device);
  }

  /// A GPU's times are a few microseconds uncertain, and slices of one row must not overlap.
  Slice add_slice(Slice slice, const char* category, const std::string& name) {
    Clock::time_point& free_from = ends_.try_emplace(slice.row, recording_.began).first->second;
    Span& span = slice.span;
    span.start = std::max(span.start, free_from);
    free_from = span.end = std::max(span.end, span.start + std::chrono::nanoseconds(2));
    add(slice.row, span.start,
        {{"ph", "X"},
         {"cat", category},
         {"name", name},
         {"dur", microseconds(span.end - span.start)}});
    return slice;
  }

  void add_task(const Recording::Task& task) {
    const Worker& worker = task.fence->worker();
    const std::string stream = name_of(worker);
    const int own = row(stream);
    const int host = worker.on_gpu() ? row(stream + " on the host") : own;
    if (task.on_host.start - task.reached >= kShortestHold) {
      add_slice({host, {task.reached, task.on_host.start}}, "held", "held");
    }
    if (!worker.on_gpu()) {
      slices_[task.fence.get()] =
          add_slice({own, task.on_host}, task.runs_user_code ? "host" : "work", task.name);
      return;
    }
    add_slice({host, task.on_host}, task.captured ? "capture" : "launch",
              concat(task.captured ? "capture of " : "launch of ", task.name));
    if (!task.on_gpu) return;
    Span span = *task.on_gpu;
    if (task.parked) span.start = add_park(task, {own, span});
    slices_[task.fence.get()] =
        add_slice({own, span}, worker.in_order() ? "work" : "copy", task.name);
  }

  /// A parked task is on its GPU before its input from the CPU is ready. Returns when it was.
  Clock::time_point add_park(const Recording::Task& task, const Slice& whole) {
    Clock::time_point released = whole.span.start;
    for (const FenceRef& input : task.waits) {
      const auto producer = slices_.find(input.get());
      if (producer == slices_.end() || input->worker().on_gpu()) continue;
      released = std::clamp(producer->second.span.end, released, whole.span.end);
    }
    add_slice({whole.row, {whole.span.start, released}}, "held", "parked");
    return released;
  }

  void add_arrow(const Fence& from, const Fence& to) {
    const auto source = slices_.find(&from);
    const auto target = slices_.find(&to);
    if (source == slices_.end() || target == slices_.end()) return;
    if (source->second.row == target->second.row) return;
    // Each end lies inside its slice. A GPU's slice ends a moment after the signal that it gives.
    constexpr std::chrono::nanoseconds kInside{1};
    const Span& before = source->second.span;
    const Clock::time_point head = target->second.span.start + kInside;
    const Clock::time_point tail = std::clamp(head, before.start + kInside, before.end - kInside);
    Json event = {{"ph", "s"}, {"cat", "edge"}, {"name", "edge"}, {"id", ++arrows_}};
    add(source->second.row, tail, event);
    event["ph"] = "f";
    event["bp"] = "e";
    add(target->second.row, std::clamp(tail, head, target->second.span.end - kInside), event);
  }

  /// A wait is released by the least signal that reaches its value, unless a thread was quicker.
  void add_event_arrows() {
    std::map<std::pair<const void*, uint64_t>, const Fence*> signals;
    for (const auto& [event, value, fence] : recording_.signals) {
      signals.try_emplace({event.get(), value}, fence.get());
    }
    for (const auto& [event, value, fence] : recording_.waits) {
      const auto signal = signals.lower_bound({event.get(), value});
      if (signal == signals.end() || signal->first.first != event.get()) continue;
      const auto source = slices_.find(signal->second);
      const auto target = slices_.find(fence.get());
      if (source == slices_.end() || target == slices_.end()) continue;
      if (source->second.span.start <= target->second.span.end) add_arrow(*signal->second, *fence);
    }
  }

  const Recording& recording_;
  BufferedText file_;
  std::map<std::string, int> rows_;
  std::map<const Worker*, size_t> lanes_;
  std::map<int, Clock::time_point> ends_;
  std::map<const Fence*, Slice> slices_;
  int arrows_ = 0;
};

std::string writable_path(const std::string& path) {
  namespace fs = std::filesystem;
  if (path.empty()) fail("trace", "The path is empty.");
  if (path.find('\0') != std::string::npos) fail("trace", "The path contains a null character.");
  std::error_code error;
  fs::path whole = fs::absolute(path, error);
  if (!error) whole = fs::weakly_canonical(whole, error);
  if (error) fail_to_write(path, error.message());
  if (fs::exists(whole, error)) {
    if (!fs::is_regular_file(whole, error)) fail_to_write(path, "it is not a regular file");
    if (access(whole.c_str(), W_OK) != 0) fail_to_write(path, "it is read-only");
  }
  if (access((whole.parent_path() / ".").c_str(), W_OK) != 0) {
    fail_to_write(path, std::generic_category().message(errno));
  }
  return whole;
}

}  // namespace

TraceScope::TraceScope(const std::string& path) : path_(writable_path(path)), owner_(getpid()) {
  Recording::start();
}

TraceScope::~TraceScope() {
  try {
    finish();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): `finish` is the way to know.
  }
}

void TraceScope::finish() {
  if (std::exchange(owner_, 0) != getpid()) return;
  std::exception_ptr interruption;
  try {
    Recording::await_work();
  } catch (const std::exception&) {
    interruption = std::current_exception();
  }
  const Recording recording = Recording::stop();
  replace_file("trace", path_, "", [&](Writer& file) { TimelineWriter(recording, file).write(); });
  if (interruption) std::rethrow_exception(interruption);
}

}  // namespace mlx_like
